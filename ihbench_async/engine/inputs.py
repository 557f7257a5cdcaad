"""Configs, keys and data, checked together so that every fault is told at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ihbench_async.audio.inspection import ClipFile, inspect_clips
from ihbench_async.backends.registry import create_backend
from ihbench_async.config.settings import JudgeConfig, ModelConfig
from ihbench_async.dataset.model import (
    ClipId,
    Dataset,
    FaultyDataset,
    check_baselines,
    clip_paths,
    place_of,
)
from ihbench_async.errors import DataError, noting
from ihbench_async.judging.judge import ready_config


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
            ready_config(judge, needs_key=needs_keys)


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
