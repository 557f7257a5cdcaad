"""What a run is asked to do."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ihbench_async.config.choices import RunProtocol
from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.dataset.model import Dataset, Sample
from ihbench_async.engine.shards import Shard
from ihbench_async.errors import UsageError
from ihbench_async.store.rows import Key


class Task(NamedTuple):
    """One reply to get and judge."""

    sample: Sample
    epoch: int

    @property
    def key(self) -> Key:
        return self.sample.id, self.epoch


@dataclass(frozen=True, kw_only=True)
class Job:
    """One model's files. With no `model`, `responses` is only read; with no `results`, unjudged."""

    name: str
    responses: Path
    model: ModelConfig | None = None
    results: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    dataset: Dataset
    jobs: tuple[Job, ...]
    judge: JudgeConfig | None = None
    judge_prompts: Path | None = None
    both_orders: bool = False
    epochs: int = 1
    limit: int | None = None
    protocol: RunProtocol = "default"
    overwrite: bool = False
    max_cost: float | None = None
    shard: Shard | None = None
    dataset_only_grows: bool = False  # so stored replies hold for a dataset with more in it

    def __post_init__(self) -> None:
        if self.epochs < 1 or (self.limit is not None and self.limit < 1):
            raise UsageError("epochs and limit must be at least 1")
        if self.protocol not in ("default", "paper"):
            raise UsageError(f"unknown protocol {self.protocol!r}; choose default or paper")
        if not self.jobs:
            raise UsageError("no model was given")
        seen: set[Path] = set()
        for path in (path for job in self.jobs for path in (job.responses, job.results) if path):
            if path.resolve() in seen:
                raise UsageError(f"{path} would be used twice; give each its own name")
            seen.add(path.resolve())

    def tasks(self) -> list[Task]:
        tasks = self.tasks_of_all_shards()
        if self.shard is None:
            return tasks
        own = self.shard.conversations(self.dataset)
        return [task for task in tasks if task.sample.conversation_id in own]

    def tasks_of_all_shards(self) -> list[Task]:
        """Epoch by epoch, which is the order in which `limit` cuts."""
        samples = self.dataset.samples
        return [Task(each, epoch) for epoch in range(self.epochs) for each in samples][: self.limit]


def job_in_folder(model: ModelConfig, folder: Path) -> Job:
    file = f"{model.name}.jsonl"
    if Path(file).name != file:
        raise UsageError(f"{model.name!r} can't be a file's name")
    return Job(
        name=model.name,
        model=model,
        responses=folder / "responses" / file,
        results=folder / "results" / file,
    )


def sample_fields(task: Task) -> dict[str, str | int]:
    """What response and result rows have in common."""
    return {
        "sample_id": task.sample.id,
        "conversation_id": task.sample.conversation_id,
        "interruption_type": task.sample.interruption_type,
        "turn_depth": task.sample.depth,
        "epoch": task.epoch,
    }
