"""The pipeline, for Python programs."""

from __future__ import annotations

from pathlib import Path

import anyio.to_thread

from ihbench_async.config.loading import ConfigSource, load_judge_config, load_model_config
from ihbench_async.config.settings import Protocol
from ihbench_async.dataset.loading import StrPath, load_dataset
from ihbench_async.dataset.model import Dataset
from ihbench_async.engine.outcome import Outcome
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.engine.plan import Plan, job_in_folder


async def evaluate(
    config: ConfigSource,
    *,
    output_dir: StrPath,
    judge_config: ConfigSource = "judge",
    dataset: Dataset | StrPath | None = None,
    epochs: int = 1,
    limit: int | None = None,
    protocol: Protocol = "default",
    judge_prompts: StrPath | None = None,
    max_cost: float | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Get and judge one model's replies, as `ihbench run` does. The same call resumes.

    A config is a path, the name of a shipped config, or a mapping of its keys. Raises
    `UsageError` before any paid call; what goes wrong later is in the outcome.
    """
    job = job_in_folder(load_model_config(config), Path(output_dir))
    judge = load_judge_config(judge_config)
    if not isinstance(dataset, Dataset):
        dataset = await anyio.to_thread.run_sync(load_dataset, dataset)
    plan = Plan(
        dataset=dataset,
        jobs=(job,),
        judge=judge,
        judge_prompts=Path(judge_prompts) if judge_prompts else None,
        epochs=epochs,
        limit=limit,
        protocol=protocol,
        overwrite=overwrite,
        max_cost=max_cost,
    )
    async with open_pipeline(plan) as pipeline:
        await pipeline.run()
        return pipeline.outcomes()[0]
