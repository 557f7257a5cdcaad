"""A worker process. It prints nothing of its own, and stops when its supervisor has gone."""

from __future__ import annotations

import logging
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

import anyio

from ihbench_async.concurrency import Halted
from ihbench_async.engine.processes.channel import Channel, open_channel
from ihbench_async.engine.processes.shared_limits import Leases, SharedLimiters
from ihbench_async.engine.progress import JobProgress
from ihbench_async.errors import IHBenchError, UsageError
from ihbench_async.limits.limiter import Limiters

_REPORT_EVERY_S = 0.5


class Runnable(Protocol):
    """A pipeline that has been opened."""

    @property
    def limiters(self) -> Limiters: ...

    @property
    def progress(self) -> Sequence[JobProgress]: ...

    @property
    def is_paced(self) -> bool: ...

    async def run(self) -> None: ...


T = TypeVar("T")
Run = Callable[[Runnable], Awaitable[object]]
# It opens a pipeline on these limiters, and hands it to `Run`. It and its result must pickle.
Work = Callable[[Limiters, Run], Awaitable[T]]


class _Warnings(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__(logging.ERROR)  # until it runs, it would repeat the supervisor's own
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send("warn", record.getMessage())


class _Worker:
    def __init__(self, channel: Channel, max_cost: float | None, place: int, count: int) -> None:
        self._channel, self._leases = channel, Leases(channel)
        self._limiters = SharedLimiters(max_cost, self._leases, place, count)
        self._warnings = _Warnings(channel)
        logging.getLogger("ihbench_async").addHandler(self._warnings)
        # What the supervisor may call.
        self.grant, self.stop = self._leases.grant, self._limiters.halt.set
        self.count_others = self._limiters.ledger.count_others

    async def serve(self, work: Work[object]) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen)
            try:
                result = await work(self._limiters, self._run)
            except IHBenchError as error:
                self._channel.send("fail", str(error), isinstance(error, UsageError))
            else:
                self._channel.send("finish", result, self._limiters.storage_failure)

    async def _listen(self) -> None:
        await self._channel.deliver_to(self)
        self.stop("the supervisor has ended")

    async def _run(self, pipeline: Runnable) -> None:
        def report() -> None:
            self._channel.send("report", [job.statistics() for job in pipeline.progress])

        async def keep_reporting() -> None:
            while True:
                await anyio.sleep(_REPORT_EVERY_S)
                report()

        report()
        self._limiters.ledger.changed()
        with suppress(Halted):
            with self._limiters.halt.watch():
                await self._leases.acquire("start")
            self._warnings.setLevel(logging.WARNING)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keep_reporting)
                await pipeline.run()
                tasks.cancel_scope.cancel()
        self._limiters.ledger.changed()
        report()


async def _main(descriptor: int) -> None:
    async with open_channel(socket.socket(fileno=descriptor)) as channel:
        if orders := await channel.receive():
            work, *settings = orders[1]
            await _Worker(channel, *settings).serve(work)


if __name__ == "__main__":
    anyio.run(_main, int(sys.argv[1]))
