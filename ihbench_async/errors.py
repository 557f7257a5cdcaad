"""Every error that the package raises on purpose.

IHBenchError
    UsageError            bad usage, config or data, found before any paid call
        DataError         every fault in a file, at once
        MissingExtra      a backend's packages are not installed
    StorageError          a result could not be written
    ProviderError         a call failed; the subclass says what to do next
        Throttled         wait, then try again
        Transient         try again
            Unavailable   the server says that it is down or overloaded
                Unreachable   no connection could be made
            TimedOut      a deadline of ours passed
            Unusable      an answer came, but it is not known to be the model's own reply
        Rejected          the provider can't take this sample
        Fatal             nothing more will work with this config
            ModelRefused  nothing more will work on this model
                NotFound      a bare 404, which is an outage if the address has worked
            KeyRefused    nothing more will work on this key
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ihbench_async.usage import Usage


class IHBenchError(Exception):
    """The base of the package's errors. The message is meant for the user."""


class UsageError(IHBenchError):
    """Bad usage, config or data."""


class DataError(UsageError):
    """One or more faults in input files."""

    def __init__(self, faults: Sequence[str]) -> None:
        self.faults = tuple(faults)
        heading = [f"{len(faults)} faults:"] if len(faults) > 1 else []
        super().__init__("\n  ".join([*heading, *faults]))


class MissingExtra(UsageError):
    """A backend needs packages that are not installed."""

    def __init__(self, extra: str) -> None:
        self.extra = extra
        command = f"pip install 'ihbench-async[{extra}]'"
        super().__init__(f"this backend needs the `{extra}` extra; run: {command}")


class StorageError(IHBenchError):
    """An output file could not be written."""


class ProviderError(IHBenchError):
    """A failed call, translated at the backend's edge. It is never scored."""

    def __init__(self, message: str, *, usage: Usage | None = None) -> None:
        super().__init__(message)
        self.usage = usage  # what the failed call was billed, if the provider said


class Throttled(ProviderError):
    """Refused for now. `wait_s` is the provider's hint, if it gave one."""

    def __init__(
        self, message: str, *, wait_s: float | None = None, usage: Usage | None = None
    ) -> None:
        super().__init__(message, usage=usage)
        self.wait_s = wait_s


class Transient(ProviderError):
    """An outage, a dropped socket, a timeout or an unusable answer."""


class Unavailable(Transient):
    """The server says that it is down or overloaded."""


class Unreachable(Unavailable):
    """No connection could be made."""


class TimedOut(Transient):
    """A deadline of ours passed."""


class Unusable(Transient):
    """An answer came, but it is not known to be the model's own reply, or a sound verdict."""


class Rejected(ProviderError):
    """The provider can't take this sample; asking again would not help."""


class Fatal(ProviderError):
    """Nothing more will work, as when the settings are refused: stops this config."""


class ModelRefused(Fatal):
    """An unknown model or a daily cap: stops every config that draws on this model."""


class NotFound(ModelRefused):
    """A wrong address or model; or a gateway whose server is away, if the address has worked."""


class KeyRefused(Fatal):
    """A bad key or spent credit: stops everything on this key."""


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """Adds the block's `UsageError` to `faults` and goes on, so that all can be told at once."""
    try:
        yield
    except UsageError as error:
        found = error.faults if isinstance(error, DataError) else [str(error)]
        known = set(faults)
        faults += [fault for fault in found if fault not in known]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
