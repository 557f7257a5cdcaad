"""The failure boundary: whatever goes wrong inside it costs one row, and is safe to print."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ihbench_async.concurrency import Halted
from ihbench_async.config.secrets import Secrets
from ihbench_async.errors import IHBenchError, ProviderError, Rejected, Unusable
from ihbench_async.files.text import one_line, printable

_LONGEST_MESSAGE = 600
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (contextlib.__file__, importlib.__file__)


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


def users_traceback(error: BaseException) -> str:
    """Without the frames that led from our code to the user's."""
    shown = traceback.TracebackException.from_exception(_first(error))
    frames = itertools.dropwhile(
        lambda frame: frame.filename.startswith((_OUR_FOLDER, "<frozen", *_PLUMBING)), shown.stack
    )
    shown.stack = traceback.StackSummary.from_list(list(frames))
    return printable("".join(shown.format()).rstrip())


def refuse_echo(answer: str, secrets: Secrets) -> None:
    """No model knows the key, so these are a gateway's words, whatever their status."""
    if secrets.quoted_in(answer):
        raise Unusable(f"the answer quotes a key or a `${{...}}` value: {answer}")


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
