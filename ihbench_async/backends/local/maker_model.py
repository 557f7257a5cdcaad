"""A model that runs through its maker's own package, which writes one reply at a time."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

from ihbench_async.backends.local.family import Family
from ihbench_async.backends.local.machine import replica_gpus
from ihbench_async.backends.local.queue import Job
from ihbench_async.backends.local.worker import Abandoned, Runner
from ihbench_async.clients.replies import Reply, Request
from ihbench_async.config.settings import ModelConfig

log = logging.getLogger(__name__)


class MakerModel(Family, Runner[Request, Reply]):
    """A subclass writes `start` and `reply`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.torch_dtype not in (None, "auto", "bfloat16"):
            raise self.refusal(f"{self.name} runs only in bfloat16")
        if not (config.device_map or "auto").startswith(("auto", "cuda")):
            raise self.refusal(f"{self.name} runs on one CUDA device")

    def start(self) -> None:
        raise NotImplementedError

    def reply(self, request: Request, checkpoint: Callable[[], None]) -> Reply:
        """Calls `checkpoint` for each token, which raises once the reply is no longer wanted."""
        raise NotImplementedError

    def load(self) -> Runner[Request, Reply]:
        log.warning(
            "%s: %s's own code can't batch or reuse prefixes; writing one reply at a time",
            self.config.name,
            self.name,
        )
        self._select_gpu()
        with redirect_stdout(sys.stderr):  # these packages print, and stdout is for results
            self.start()
        return self

    def group(self, jobs: Sequence[Job[Request, Reply]]) -> list[list[Job[Request, Reply]]]:
        return [[job] for job in jobs]

    def run(self, jobs: Sequence[Job[Request, Reply]]) -> None:
        [job] = jobs

        def checkpoint() -> None:
            if not job.wanted:
                raise Abandoned

        self._select_gpu()
        with redirect_stdout(sys.stderr):
            reply = self.reply(job.request, checkpoint)
        job.settle(reply)

    def _select_gpu(self) -> None:
        """These packages use the current device, which each thread has its own of."""
        import torch

        if gpus := replica_gpus(self.config):
            named = (self.config.device_map or "").partition(":")[2]
            torch.cuda.set_device(int(named) if named else gpus[0])
