"""A plan, as its manifests record it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ihbench_async.audio.cache import ClipFile
from ihbench_async.config.settings import EndpointConfig, JudgeConfig
from ihbench_async.dataset.model import (
    ClipId,
    Conversation,
    Dataset,
    baselines_digest,
    before_it_grew,
    context_digests,
    conversations_digest,
    replacements,
    rubrics_digest,
    system_prompts_digest,
)
from ihbench_async.files.digest import json_digest
from ihbench_async.judging.questions import Prompts
from ihbench_async.planning.context import ContextBuilder
from ihbench_async.planning.plan import Plan, Task
from ihbench_async.planning.selection import Selection
from ihbench_async.store.manifest import Kind, Manifest, describe_run, epochs_by_sample

_OPERATIONAL = {
    "agent",
    "agent_file",
    "epochs",
    "selected",
    "limit",
    "dataset_source",
    "source_system_prompts",
    "audio_dir",
    "baseline_responses",
    "judge_prompts_source",
}
DATASET_SETTINGS = ("dataset", "system_prompts", "audio")


def responses_manifest(
    plan: Plan,
    context: ContextBuilder,
    clips: Mapping[ClipId, ClipFile],
    tasks: list[Task],
    kind: Kind = "responses",
) -> Manifest:
    config = context.config

    def digests(dataset: Dataset) -> dict[str, str]:
        own = {each.id for each in dataset.conversations}
        heard = sorted((*id, clip.digest) for id, clip in clips.items() if id[0] in own)
        return {
            "dataset": conversations_digest(dataset),
            "system_prompts": system_prompts_digest(dataset),
        } | ({} if config.text_only else {"audio": json_digest(heard)})

    def clip_digest(conversation: Conversation, index: int) -> str | None:
        return clip.digest if (clip := clips.get((conversation.id, index))) else None

    recorded: dict[str, Any] = {"epochs": plan.epochs}
    recorded |= context.channel.recorded if context.channel else {}
    recorded |= config._agent
    manifest = _manifest(kind, plan, config, recorded, digests, tasks)
    manifest.inputs = {part: plan.sample_digests[part] for part in ("dataset", "system_prompts")}
    if not config.text_only:
        manifest.inputs["audio"] = context_digests(plan.dataset, clip_digest)
    return manifest


def results_manifest(
    plan: Plan, judge: JudgeConfig, prompts: Prompts, tasks: list[Task]
) -> Manifest:
    def digests(dataset: Dataset) -> dict[str, str]:
        return {"dataset": conversations_digest(dataset), "rubrics": rubrics_digest(dataset)} | (
            {} if plan.rq_only else {"baseline": baselines_digest(dataset)}
        )

    recorded = {
        "judge_prompts": prompts.digest,
        "judge_prompts_source": str(plan.judge_prompts or "built-in"),
        # Replies to other prompts can be judged on this source. This shows whether they were.
        "source_system_prompts": system_prompts_digest(plan.dataset),
        **({"rq_only": True} if plan.rq_only else {}),
    }
    manifest = _manifest("results", plan, judge, recorded, digests, tasks)
    parts = ("dataset", "rq_criteria", *(() if plan.rq_only else ("tf_criteria", "baseline")))
    manifest.inputs = {part: plan.sample_digests[part] for part in parts}
    return manifest


def dataset_of(earlier: Manifest, dataset: Dataset) -> Dataset | None:
    return before_it_grew(dataset, earlier.settings.get("dataset"), earlier.samples_of_all_shards)


def _manifest(
    kind: Kind,
    plan: Plan,
    config: EndpointConfig,
    own: Mapping[str, Any],
    digests: Callable[[Dataset], Mapping[str, str]],
    tasks: list[Task],
) -> Manifest:
    recorded = {
        **config.recorded(),
        "protocol": plan.protocol,
        **digests(plan.dataset),
        "dataset_source": plan.dataset.source,
        **replacements(plan.dataset),
        "limit": plan.limit,
        **({"selected": True} if plan.selection != Selection() else {}),
        **own,
    }
    keys = [task.key for task in tasks]
    manifest = describe_run(kind, recorded, config.operational | _OPERATIONAL, keys)

    def digests_then(earlier: Manifest) -> Mapping[str, str]:
        part = dataset_of(earlier, plan.dataset)
        return digests(part) if part else {}

    manifest.digests_then = digests_then
    if plan.shard:
        manifest.operational["shard"] = str(plan.shard)
        everything = [task.key for task in plan.tasks_of_all_shards()]
        manifest.plan_of_all_shards = epochs_by_sample(everything)
    return manifest
