"""The pipeline, for Python programs."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import anyio.to_thread

from ihbench_async.backends.own_agent import Agent, own_agent_config
from ihbench_async.cli.execution import write_report_of
from ihbench_async.cli.progress import show_progress
from ihbench_async.config.choices import RunProtocol
from ihbench_async.config.loading import ConfigSource, load_judge_config, load_model_config
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.loading import StrPath, load_dataset
from ihbench_async.dataset.model import Dataset
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.engine.progress import Outcome
from ihbench_async.errors import UsageError
from ihbench_async.planning.plan import Plan, job_in_folder
from ihbench_async.planning.preflight import load_inputs
from ihbench_async.planning.selection import Selection
from ihbench_async.report.summaries import read_runs
from ihbench_async.report.terminal import console


async def evaluate(
    config: ConfigSource | Agent,
    *,
    output_dir: StrPath,
    judge_config: ConfigSource = "judge",
    dataset: Dataset | StrPath | None = None,
    epochs: int = 1,
    limit: int | None = None,
    protocol: RunProtocol = "default",
    judge_prompts: StrPath | None = None,
    max_cost: float | None = None,
    overwrite: bool = False,
    types: Collection[str] = (),
    samples: Collection[str] = (),
    failed_in: StrPath | None = None,
    rq_only: bool = False,
    trace: bool = False,
    progress: bool = False,
    report: bool = False,
) -> Outcome:
    """Get and judge one model's replies, as `ihbench run` does. The same call resumes.

    A config is a path, the name of a shipped config, or a mapping of its keys. Your own agent,
    an async function from a `Request` to text, may stand for the config or for its `backend`.
    `types`, `samples` and `failed_in` select samples. `progress` shows it on stderr, and `report`
    writes report.html in `output_dir`.
    Raises `UsageError` before any paid call; what goes wrong later is in the outcome.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise UsageError(
            "evaluate() needs asyncio, as its clients do; it can't run under trio"
        ) from None
    earlier = await anyio.to_thread.run_sync(read_runs, [Path(failed_in)]) if failed_in else None
    selection = Selection.of(
        _listed(types), _listed(samples), earlier.values() if earlier else None
    )
    data, [model], judge = await anyio.to_thread.run_sync(
        partial(load_inputs, rq_only=rq_only, selection=selection),
        lambda: dataset if isinstance(dataset, Dataset) else load_dataset(dataset),
        [partial(_model_config, config)],
        partial(load_judge_config, judge_config),
    )
    plan = Plan(
        dataset=data,
        jobs=(job_in_folder(model, Path(output_dir)),),
        judge=judge,
        judge_prompts=Path(judge_prompts) if judge_prompts else None,
        epochs=epochs,
        limit=limit,
        protocol=protocol,
        overwrite=overwrite,
        max_cost=max_cost,
        selection=selection,
        rq_only=rq_only,
        trace=trace,
    )
    errors = console(stderr=True)
    async with open_pipeline(plan) as pipeline:
        async with anyio.create_task_group() as display:
            if progress:
                display.start_soon(show_progress, pipeline.progress, errors)
            await pipeline.run()
            display.cancel_scope.cancel()
        outcomes = pipeline.outcomes()
    if report:
        page = Path(output_dir, "report.html")
        await anyio.to_thread.run_sync(write_report_of, plan, outcomes, page, errors)
    return outcomes[0]


def _listed(given: Collection[str]) -> Collection[str]:
    return [given] if isinstance(given, str) else given


def _model_config(config: ConfigSource | Agent) -> ModelConfig:
    if callable(config):
        return own_agent_config(config, {})
    if isinstance(config, Mapping) and callable(config.get("backend")):
        return own_agent_config(config["backend"], config)
    return load_model_config(config)
