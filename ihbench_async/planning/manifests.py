"""A plan, as its manifests record it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from ihbench_async.audio.cache import ClipFile
from ihbench_async.config.settings import EndpointConfig, JudgeConfig, ModelConfig
from ihbench_async.dataset.model import (
    ClipId,
    baselines_digest,
    conversations_digest,
    replacements,
    rubrics_digest,
    system_prompts_digest,
)
from ihbench_async.files.digest import json_digest
from ihbench_async.judging.questions import Prompts
from ihbench_async.planning.plan import Plan, Task
from ihbench_async.store.manifest import Manifest, describe_run, epochs_by_sample

_OPERATIONAL = {
    "epochs",
    "limit",
    "dataset_source",
    "source_system_prompts",
    "audio_dir",
    "baseline_responses",
    "judge_prompts_source",
}
DATASET_SETTINGS = ("dataset", "system_prompts", "audio")


def responses_manifest(
    plan: Plan, config: ModelConfig, clips: Mapping[ClipId, ClipFile], tasks: list[Task]
) -> Manifest:
    inputs: dict[str, Any] = {
        "epochs": plan.epochs,
        "system_prompts": system_prompts_digest(plan.dataset),
    }
    if not config.text_only:
        inputs["audio"] = json_digest(sorted((*id, clip.digest) for id, clip in clips.items()))
    return _manifest("responses", plan, config, inputs, tasks)


def results_manifest(
    plan: Plan, judge: JudgeConfig, prompts: Prompts, tasks: list[Task]
) -> Manifest:
    inputs = {
        "rubrics": rubrics_digest(plan.dataset),
        "baseline": baselines_digest(plan.dataset),
        "judge_prompts": prompts.digest,
        "judge_prompts_source": str(plan.judge_prompts or "built-in"),
        # Replies to other prompts can be judged on this source. This shows whether they were.
        "source_system_prompts": system_prompts_digest(plan.dataset),
    }
    return _manifest("results", plan, judge, inputs, tasks)


def _manifest(
    kind: Literal["responses", "results"],
    plan: Plan,
    config: EndpointConfig,
    inputs: Mapping[str, Any],
    tasks: list[Task],
) -> Manifest:
    recorded = {
        **config.recorded(),
        "protocol": plan.protocol,
        "dataset": conversations_digest(plan.dataset),
        "dataset_source": plan.dataset.source,
        **replacements(plan.dataset),
        "limit": plan.limit,
        **inputs,
    }
    keys = [task.key for task in tasks]
    manifest = describe_run(kind, recorded, config.operational | _OPERATIONAL, keys)
    if plan.shard:
        manifest.operational["shard"] = str(plan.shard)
        everything = [task.key for task in plan.tasks_of_all_shards()]
        manifest.plan_of_all_shards = epochs_by_sample(everything)
    return manifest
