"""An event loop whose clock jumps to the next timer, so that timing tests are exact and instant."""

import asyncio
import selectors

import anyio


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0
    threads_at_work = 0

    def select(self, timeout=None):
        if timeout is None or self.threads_at_work:
            return super().select(None if timeout is None else min(timeout, 0.001))
        ready = super().select(0)
        if not ready:
            self.now += timeout
        return ready


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_JumpingSelector())

    def time(self):
        self._selector.now += 1e-9  # or a wait shorter than a float's last bit would never end
        return self._selector.now


def run_virtual(function, *args):
    """Run an async function. Work handed to anyio's threads takes no virtual time."""
    real_run_sync = anyio.to_thread.run_sync

    async def run_sync(*args, **kwargs):
        selector = asyncio.get_running_loop()._selector
        selector.threads_at_work += 1
        try:
            return await real_run_sync(*args, **kwargs)
        finally:
            selector.threads_at_work -= 1

    anyio.to_thread.run_sync = run_sync
    try:
        return anyio.run(function, *args, backend_options={"loop_factory": _VirtualLoop})
    finally:
        anyio.to_thread.run_sync = real_run_sync
