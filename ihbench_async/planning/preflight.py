"""Everything that can be checked before a paid call, and what is left to do. Writes nothing."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ihbench_async.audio.cache import ClipFile, inspect_clips
from ihbench_async.backends.base import Backend
from ihbench_async.backends.registry import create_backend
from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.dataset.model import (
    ClipId,
    Dataset,
    FaultyDataset,
    check_baselines,
    clip_paths,
    conversations_digest,
    place_of,
)
from ihbench_async.errors import DataError, UsageError, noting
from ihbench_async.judging.judge import checked_judge_config
from ihbench_async.judging.questions import Prompts, Questions
from ihbench_async.planning.context import ContextBuilder
from ihbench_async.planning.manifests import DATASET_SETTINGS, responses_manifest, results_manifest
from ihbench_async.planning.plan import Job, Plan, Task
from ihbench_async.store.manifest import Manifest, planned_keys
from ihbench_async.store.resume import StoredRun
from ihbench_async.store.rows import Key, ResponseRow, ResultRow, parse_rows, read_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    models: list[ModelConfig]
    judge: JudgeConfig | None


def load_inputs(
    load_data: Callable[[], Dataset],
    load_models: Sequence[Callable[[], ModelConfig]] = (),
    load_judge: Callable[[], JudgeConfig] | None = None,
    *,
    needs_keys: bool = True,
    text_only: bool = False,
) -> Inputs:
    """If one can't be loaded, `preflight` is never reached, so the rest are checked here."""
    faults: list[str] = []
    models, judge = [], None
    for load_model in load_models:
        with noting(faults):
            models.append(load_model())
    with noting(faults):
        judge = load_judge() if load_judge else None
    dataset = readable_dataset(load_data, faults)
    if dataset and not faults:
        return Inputs(dataset, models, judge)
    check_endpoints(models, judge, faults, needs_keys=needs_keys)
    if dataset:
        # A model whose config can't be read is taken to listen, as most do.
        listens = not text_only and sum(model.text_only for model in models) < len(load_models)
        check_data(dataset, faults, audio=listens, baselines=load_judge is not None)
    raise DataError(faults)


def readable_dataset(load: Callable[[], Dataset], faults: list[str]) -> Dataset | None:
    with noting(faults):
        try:
            return load()
        except FaultyDataset as error:
            faults += error.faults
            return error.readable
    return None


def check_endpoints(
    models: Sequence[ModelConfig], judge: JudgeConfig | None, faults: list[str], *, needs_keys: bool
) -> None:
    for model in models:
        with noting(faults):
            create_backend(model, needs_key=needs_keys)
    if judge:
        with noting(faults):
            checked_judge_config(judge, needs_key=needs_keys)


def check_data(
    dataset: Dataset, faults: list[str], *, audio: bool, baselines: bool
) -> dict[ClipId, ClipFile]:
    if baselines and dataset.samples:
        with noting(faults):
            check_baselines(dataset, [(sample, 0) for sample in dataset.samples])
    if audio and dataset.samples:
        with noting(faults):
            return inspect_clips(clip_paths(dataset), partial(place_of, dataset))
    return {}


@dataclass(frozen=True)
class CheckedModel:
    backend: Backend
    context: ContextBuilder
    stored: StoredRun


@dataclass(frozen=True)
class CheckedJudge:
    config: JudgeConfig
    questions: Questions


@dataclass(frozen=True)
class CheckedJob:
    job: Job
    tasks: list[Task]
    replies: dict[Key, ResponseRow]  # those stored so far
    model: CheckedModel | None
    results: StoredRun | None
    current_results: dict[Key, dict[str, Any]]  # rows whose reply is still the one they judged

    def unanswered(self) -> list[Task]:
        return [task for task in self.tasks if task.key not in self.replies]

    def unjudged(self) -> list[Task]:
        return [task for task in self.tasks if task.key not in self.current_results]


@dataclass(frozen=True)
class CheckedPlan:
    jobs: list[CheckedJob]
    judge: CheckedJudge | None


def preflight(plan: Plan, *, needs_keys: bool = True) -> CheckedPlan:
    faults: list[str] = []
    backends, prompts, judge_config = {}, None, None
    for job in plan.jobs:
        if job.model:
            with noting(faults):
                config = _under_protocol(job.model, plan)
                backends[job.name] = create_backend(config, needs_key=needs_keys)
            if plan.judge:
                with noting(faults):
                    check_baselines(plan.dataset, plan.tasks())
        else:
            with noting(faults):
                read_rows(ResponseRow, job.responses)
    if plan.judge:
        with noting(faults):
            judge_config = checked_judge_config(plan.judge, needs_key=needs_keys)
        with noting(faults):
            prompts = Prompts(plan.judge_prompts)
    listens = any(job.model and not job.model.text_only for job in plan.jobs)
    clips = check_data(plan.dataset, faults, audio=listens, baselines=False)
    if faults:
        raise DataError(faults)
    judge = None
    if judge_config and prompts:
        questions = Questions(plan.dataset, prompts, plan.protocol, plan.both_orders)
        judge = CheckedJudge(judge_config, questions)
    jobs = [_prepare(plan, job, backends.get(job.name), clips, judge) for job in plan.jobs]
    return CheckedPlan(jobs, judge)


def _under_protocol(config: ModelConfig, plan: Plan) -> ModelConfig:
    paper = {"pace": "none", "session": "sample"}
    return config.model_copy(update=paper) if plan.protocol == "paper" else config


def _prepare(
    plan: Plan,
    job: Job,
    backend: Backend | None,
    clips: Mapping[ClipId, ClipFile],
    judge: CheckedJudge | None,
) -> CheckedJob:
    model, source = None, None
    if backend is not None:
        tasks = plan.tasks()
        source = responses_manifest(plan, backend.config, clips, tasks)
        may_change = DATASET_SETTINGS if plan.dataset_only_grows else ()
        stored = StoredRun(job.responses, source, overwrite=plan.overwrite, may_change=may_change)
        replies = parse_rows(ResponseRow, stored.rows, [])
        model = CheckedModel(backend, ContextBuilder(plan.dataset, clips, backend), stored)
    else:
        replies, source = read_rows(ResponseRow, job.responses)
        tasks = _tasks_in_file(plan, job.responses, replies, source)
    replies = {key: row for key, row in replies.items() if row.response is not None}
    if judge is None or job.results is None:
        return CheckedJob(job, tasks, replies, model, None, {})

    check_baselines(plan.dataset, tasks)
    manifest = results_manifest(plan, judge.config, judge.questions.prompts, tasks)
    manifest.responses = _relative(job.responses, job.results.parent)
    manifest.responses_settings = source.settings if source else None
    if source and "audio_dir" in source.operational:
        manifest.operational["audio_dir"] = source.operational["audio_dir"]
    results = StoredRun(job.results, manifest, overwrite=plan.overwrite)
    current = _current(results, replies)
    if plan.both_orders:
        # A row with one order is made again from the journal, once the other has been judged.
        for task in tasks:
            if "tf_swapped_choice" not in current.get(task.key, {}):
                current.pop(task.key, None)
    return CheckedJob(job, tasks, replies, model, results, current)


def _relative(path: Path, folder: Path) -> str | None:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return None


def _current(results: StoredRun, replies: Mapping[Key, ResponseRow]) -> dict[Key, dict[str, Any]]:
    keys = parse_rows(ResultRow, results.rows, [])
    return {
        key: row.fields
        for key, row in zip(keys, results.rows, strict=True)
        if key in replies and row.fields.get("response_digest") == replies[key].digest
    }


def _tasks_in_file(
    plan: Plan, path: Path, replies: Mapping[Key, ResponseRow], manifest: Manifest | None
) -> list[Task]:
    dataset = plan.dataset
    if manifest and manifest.settings.get("dataset") != conversations_digest(dataset):
        made_on = manifest.operational.get("dataset_source")
        raise UsageError(
            f"{path}: these replies were made on another dataset ({made_on}) "
            f"than {dataset.source}; give that one with --dataset"
        )
    keys = replies.keys() | (planned_keys(manifest) if manifest else set())
    if not keys:
        raise UsageError(f"{path}: holds no responses")
    order = {sample.id: position for position, sample in enumerate(dataset.samples)}
    if unknown := sorted({sample_id for sample_id, _ in keys} - order.keys()):
        raise DataError([f"{path}: sample {id} is not in {dataset.source}" for id in unknown])
    expected = len(order) * len({epoch for _, epoch in keys})
    if manifest is None and len(keys) < expected:
        log.warning("%s has %d of the dataset's %d rows for its epochs", path, len(keys), expected)
    in_order = sorted((epoch, order[sample_id]) for sample_id, epoch in keys)
    return [Task(dataset.samples[position], epoch) for epoch, position in in_order][: plan.limit]
