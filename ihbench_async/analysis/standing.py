"""Whether a run may be ranked among the paper's rows, where it stands, and how it departs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ihbench_async.analysis import paper
from ihbench_async.analysis.conditions import expected_keys
from ihbench_async.analysis.estimates import Estimate
from ihbench_async.analysis.scores import HEADLINE_METRICS, Summary
from ihbench_async.dataset.model import (
    Dataset,
    baselines_digest,
    conversations_digest,
    rubrics_digest,
    system_prompts_digest,
)
from ihbench_async.store.manifest import Manifest
from ihbench_async.store.results import Results

_OWN_SETTINGS = {
    "system_prompt": "your own, in place of the dataset's",
    "system_prompt_suffix": "your own, after the dataset's prompt",
    "tools": "the model had some to call",
}
_REQUEST_SETTINGS = ("extra_body", "normal_endings")


@dataclass(frozen=True, kw_only=True)
class Standing:
    """`rank` and `overlaps` go by metric, and are empty if the run is not ranked."""

    not_ranked: str | None = None  # the reason
    rank: dict[str, int] = field(default_factory=dict)
    overlaps: dict[str, list[str]] = field(default_factory=dict)
    departures: list[str]


def standing(results: Results, summary: Summary, benchmark: Dataset | None) -> Standing:
    """`benchmark` is a copy of the real dataset, if one is at hand."""
    departures = list(_departures(results, summary, benchmark))
    if reason := _why_not_ranked(results, summary, benchmark):
        return Standing(not_ranked=reason, departures=departures)
    rank, overlaps = {}, {}
    for metric in HEADLINE_METRICS:
        ours = getattr(summary, metric)
        theirs = {row.name: getattr(row, metric) for row in paper.paper_rows()}
        rank[metric] = 1 + sum(each.value > ours.value for each in theirs.values())
        overlaps[metric] = [name for name, each in theirs.items() if _overlap(ours, each)]
    return Standing(rank=rank, overlaps=overlaps, departures=departures)


def _overlap(first: Estimate, second: Estimate) -> bool:
    def span(estimate: Estimate) -> list[float]:
        return [x for x in (estimate.low, estimate.value, estimate.high) if x is not None]

    return min(span(first)) <= max(span(second)) and min(span(second)) <= max(span(first))


def _why_not_ranked(results: Results, summary: Summary, benchmark: Dataset | None) -> str | None:
    if summary.simulated:
        return "it is simulated"
    if summary.toy_judge:
        return "a toy judge scored it"
    if summary.rq_only:
        return "it was scored on RQ alone"
    if not summary.judged:
        return "nothing has been judged"
    if summary.prompts_cut:
        return "a server seems to have cut its prompts short"
    if not _has_published_shape(results):
        return "its samples are not the benchmark's"
    if lack := next(_lacks(results, summary), None):
        return f"it is not whole ({lack})"
    if given := [f"--{key.replace('_', '-')}" for key in results.replacements]:
        return f"it was made with {' and '.join(given)}, not the benchmark's own"
    if any(map(results.model_settings.get, ("system_prompt", "system_prompt_suffix"))):
        return "its system prompts are not the benchmark's"
    if manifest := results.manifest:
        return _other_content(manifest, benchmark) or _other_prompts(manifest, benchmark)
    if any(row.fingerprint for row in results.rows):
        return "its manifest is missing, so nothing shows what text it was made on"
    return None


def _has_published_shape(results: Results) -> bool:
    depths = paper.sample_depths()
    types = Counter({row.sample_id: row.interruption_type for row in results.rows}.values())
    return (
        all(sample_id in depths for sample_id, _ in results.planned)
        and all(depths[row.sample_id] == row.turn_depth for row in results.rows)
        and types <= paper.TYPE_COUNTS
    )


def _other_content(manifest: Manifest, benchmark: Dataset | None) -> str | None:
    if benchmark is None:
        if manifest.operational.get("dataset_source") == paper.HUB_SOURCE:
            return None
        return "its dataset has the benchmark's ids, but nothing shows that it has its text"
    for key, digest, what in (
        ("dataset", conversations_digest, "conversations"),
        ("rubrics", rubrics_digest, "rubrics"),
        ("baseline", baselines_digest, "baseline replies"),
    ):
        if manifest.settings.get(key) != digest(benchmark):
            return f"its {what} are not the benchmark's"
    return None


def _other_prompts(manifest: Manifest, benchmark: Dataset | None) -> str | None:
    """With no `benchmark`, the results are already known to have been judged on the hub's."""
    of_source = manifest.operational.get("source_system_prompts")
    theirs = system_prompts_digest(benchmark) if benchmark else of_source
    ours = (manifest.responses_settings or {}).get("system_prompts", theirs)
    return None if ours == theirs else "its system prompts are not the benchmark's"


def _departures(results: Results, summary: Summary, benchmark: Dataset | None) -> Iterator[str]:
    if results.manifest:
        yield from _of_judging(results.manifest)
        if benchmark is None and not summary.rq_only:
            yield "baseline: not checked, as no copy of the benchmark is at hand"
    else:
        yield "judge, prompts and dataset text: not recorded; only sample ids could be checked"
    epochs = len({epoch for _, epoch in results.planned})
    if epochs != paper.EPOCHS:
        yield f"epochs: {epochs}, not {paper.EPOCHS}"
    yield from _lacks(results, summary)
    for role, others in (("model", summary.other_models), ("judge", summary.other_judges)):
        if others:
            yield f"{role}: answered by {' and '.join(others)}"
    if summary.rq_only:
        yield "scores: RQ alone, with no TF"
    if summary.line:
        yield f"audio: {summary.line}"
    if results.text_only:
        yield "input: transcripts, not audio"
    if results.variant == "notag":
        yield "variant: the toolkit's notag"
    if results.manifest:
        yield from _of_inference(results.model_settings)
        yield from _of_sampling(results.model_settings)
    if summary.ci != "bootstrap":
        yield f"intervals: {summary.ci}, not bootstrap"


def _lacks(results: Results, summary: Summary) -> Iterator[str]:
    samples, everything = {id for id, _ in expected_keys(results)}, paper.sample_depths()
    if samples < everything.keys():
        yield f"subset: {len(samples)} of {len(everything)} samples"
    rows = len(samples) * len({epoch for _, epoch in results.planned})
    if lacking := rows - summary.judged:
        yield f"missing: {lacking} of {rows} rows"


def _of_judging(manifest: Manifest) -> Iterator[str]:
    settings = manifest.settings
    for key, theirs in paper.JUDGE.items():
        if (ours := settings.get(key)) != theirs:
            yield f"judge {key}: {'unset' if ours is None else ours}, not {theirs or 'unset'}"
    if settings.get("base_url") or settings.get("endpoint_name"):
        yield "judge endpoint: set by the config, so it may not be OpenAI's"
    source = manifest.operational.get("judge_prompts_source", "built-in")
    if source.endswith(".py"):
        yield "judge prompts: from your copy of the toolkit's file, which we can't check"
    else:
        own = source != "built-in"
        yield "judge prompts: " + ("your own templates" if own else "our wording, not the paper's")
    yield from (f"judge {key}: set" for key in _REQUEST_SETTINGS if settings.get(key))
    mode = settings.get("json_mode", "schema")
    if mode != "schema" or any("json" in step for step in manifest.stepped_down or ()):
        yield "judge answers: not held to a JSON schema"
    yield "RQ pass: every criterion is met; the toolkit takes the judge's summing-up"
    if settings.get("protocol") != "paper" and not settings.get("rq_only"):
        yield "A/B order: alternates between epochs; the paper keeps one"


def _of_inference(settings: Mapping[str, object]) -> Iterator[str]:
    if not settings:
        yield "system prompts, pacing and sampling: not recorded with the responses"
    if settings.get("transcriber"):
        yield "input: a cascade's own transcripts, not audio"
    if str(settings.get("backend")).startswith("python:"):
        yield "backend: your own agent, which may do more than call a model"
    yield from (f"{key}: {text}" for key, text in _OWN_SETTINGS.items() if settings.get(key))
    as_in_paper = {
        "pace": "none",
        "session": "sample",
        "history_modality": "audio",
        "reply_modality": "audio" if settings.get("backend") == "gemini-live" else "text",
        "torch_dtype": "bfloat16",
    }
    yield from _other_than(as_in_paper, settings)
    yield from (f"{key}: set" for key in _REQUEST_SETTINGS if settings.get(key))


def _of_sampling(settings: Mapping[str, object]) -> Iterator[str]:
    backend, model = settings.get("backend"), str(settings.get("model")).lower()
    top_p = "unset" if str(backend).endswith(("realtime", "live")) else 0.9
    yield from _other_than({"temperature": 1.0, "top_p": top_p, "max_new_tokens": 4096}, settings)
    if backend == "gemini-live":
        yield "temperature and token cap: sent; the toolkit sends neither"
    elif backend == "gemini" and (
        settings.get("thinking_budget") or settings.get("reasoning_effort")
    ):
        yield "token cap: thinking comes on top of it; in the toolkit, it counts against it"
    elif backend == "hf":
        yield "local model: run in batches on current libraries, not on the toolkit's pinned ones"
        if "qwen" in model and "omni" in model:
            yield "token cap: max_new_tokens holds; in the toolkit, this family stops at 1024"


def _other_than(as_in_paper: Mapping[str, object], settings: Mapping[str, object]) -> Iterator[str]:
    for key, theirs in as_in_paper.items():
        if (ours := settings.get(key, theirs)) != theirs:
            yield f"{key}: {ours}, not {theirs}"
