"""The failure boundary: whatever goes wrong inside it costs one row, and is safe to print."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ihbench_async.concurrency import Halted
from ihbench_async.config.secrets import Secrets
from ihbench_async.errors import IHBenchError, ProviderError, Rejected, Unusable
from ihbench_async.files.text import one_line

_LONGEST_MESSAGE = 600


@contextmanager
def contained(secrets: Secrets) -> Iterator[None]:
    """Lets out only a `ProviderError`, `Halted`, or a real order to stop."""
    try:
        yield
    except (Halted, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as raised:
        # An agent that cancels a task of its own may let that out, though nobody cancelled us.
        if not isinstance(raised, Exception) and anyio.current_effective_deadline() == -math.inf:
            raise
        error = _first(raised)
        if not isinstance(error, ProviderError):
            raise Rejected(explain(error, secrets)) from raised
        error.args = (explain(error, secrets),)
        raise error from error.__cause__


def explain(error: BaseException, secrets: Secrets) -> str:
    """The error in words that are safe to print and store."""
    error = _first(error)
    message = str(error) if isinstance(error, IHBenchError) else f"{type(error).__name__}: {error}"
    return one_line(secrets.redact(message[: 4 * _LONGEST_MESSAGE]))[:_LONGEST_MESSAGE]


def refuse_echo(answer: str, secrets: Secrets) -> None:
    """No model knows the key, so these are a gateway's words, whatever their status."""
    if secrets.quoted_in(answer):
        raise Unusable(f"the answer quotes a key or a `${{...}}` value: {answer}")


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
