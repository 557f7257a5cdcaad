"""Splitting a run over processes, by conversation."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ihbench_async.dataset.model import Conversation, Dataset
from ihbench_async.errors import UsageError

# Only a launcher sets these for each of its tasks. SLURM_NTASKS is also set in a batch script that
# starts just one process, which must then do all the work.
_LAUNCHERS = (
    ("LOCAL_RANK", "RANK", "WORLD_SIZE"),
    ("SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_REPLY_IN_MESSAGES = 20  # roughly what generating a reply costs, beside reading its context


@dataclass(frozen=True)
class Shard:
    index: int  # from 0, as ranks are
    count: int

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def folder(self, parent: Path) -> Path:
        return parent / "shards" / f"{self.index}-of-{self.count}"

    def conversations(self, dataset: Dataset) -> set[str]:
        """Heaviest first, each to the lightest shard. Epochs and limit play no part, so that
        raising them moves no conversation away from its stored rows.
        """
        loads, own = [0] * self.count, set()
        for each in sorted(dataset.conversations, key=lambda each: (-_weight(each), each.id)):
            lightest = loads.index(min(loads))
            loads[lightest] += _weight(each)
            if lightest == self.index:
                own.add(each.id)
        return own


def _weight(conversation: Conversation) -> int:
    return sum(_REPLY_IN_MESSAGES + sample.message_index for sample in conversation.samples)


def chosen_shard(flag: str | None, environment: Mapping[str, str]) -> Shard | None:
    """From `I/N`, or else from torchrun's or srun's variables. One shard of one is no shard."""
    for launcher in _LAUNCHERS:
        if flag is None and all(name in environment for name in launcher):
            flag = f"{environment[launcher[1]]}/{environment[launcher[2]]}"
    if flag is None:
        return None
    given = re.fullmatch(r"(\d+)/(\d+)", flag.strip())
    if not given or int(given[1]) >= int(given[2]):
        raise UsageError(f"shard {flag!r}: expected I/N with I from 0 to N-1, such as 0/4")
    return Shard(int(given[1]), int(given[2])) if int(given[2]) > 1 else None
