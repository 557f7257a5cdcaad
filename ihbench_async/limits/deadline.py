"""Every phase of a call has a deadline, so that nothing can hang."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from ihbench_async.errors import Transient


@contextmanager
def deadline(
    seconds: float, phase: str, failure: type[Transient] = Transient
) -> Iterator[anyio.CancelScope]:
    with anyio.move_on_after(seconds) as scope:
        yield scope
    if scope.cancelled_caught:
        raise failure(f"timed out after {seconds:g} s while {phase}")
