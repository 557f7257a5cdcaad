"""The report: one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2

from ihbench_async._version import __version__
from ihbench_async.analysis.comparability import side_by_side
from ihbench_async.analysis.run_changes import differ_in_input
from ihbench_async.analysis.scores import HEADLINE_METRICS, Summary, summarize_results, type_order
from ihbench_async.dataset.model import Dataset, Sample, clip_paths, replacements
from ihbench_async.errors import IHBenchError, UsageError
from ihbench_async.files.writing import is_free_for, set_aside, write_atomically
from ihbench_async.report import browser_data, charts, document, score_tables
from ihbench_async.report.browser_data import embedded_clips
from ihbench_async.report.datasets import describes
from ihbench_async.report.summaries import read_runs
from ihbench_async.store.results import Results

log = logging.getLogger(__name__)

_ASSETS = Path(__file__).with_name("assets")
SIGNATURE = b"<title>Interruption report</title>"  # of every page that we have written
_MOST_BYTES = 29_000_000  # of data and audio, which leaves the rest of the page room under 30 MB


def write_report(
    results: Sequence[Path], output: Path, dataset: Dataset | None, *, with_audio: bool
) -> None:
    """`results` are files or folders. Without `dataset`, the page has no transcripts or audio."""
    write_page(read_runs(results), output, dataset, with_audio=with_audio)


def write_page(
    runs: Mapping[str, Results], output: Path, dataset: Dataset | None, *, with_audio: bool
) -> None:
    if output.suffix.lower() not in (".html", ".htm"):  # nor can it then replace paid-for rows
        raise UsageError(f"{output}: the report's name must end in .html")
    summaries = _leaderboard(runs)
    runs = {name: runs[name] for name in summaries}
    data = browser_data.packed(runs, dataset)
    samples = browser_data.shown_samples(runs, dataset) if with_audio else []
    clips = _clips(dataset, samples, _MOST_BYTES - len(data)) if dataset and samples else {}
    gaps = list(_gaps(runs, dataset))
    if dataset and clips and _heard_different_audio(runs):
        folder = replacements(dataset).get("audio_dir", dataset.source)
        gaps.append(f"The runs heard different audio. The players have {Path(folder).name}'s.")
    if clips and any(summary.line for summary in summaries.values()):
        gaps.append("The players have the clean audio, without the phone line, noise or loss.")
    if len(clips) < len(samples):
        gaps.append(
            f"{len(samples) - len(clips)} of {len(samples)} interruptions have no player: "
            "their audio could not be read, or would have taken the page past 30 MB."
        )
    page = _render(**_overview(runs, summaries), gaps=gaps, data=data, clips=clips)
    if output.is_file() and not is_free_for(output, SIGNATURE):
        log.warning("%s was not a report of ours, and is kept as %s", output, *set_aside([output]))
    write_atomically(output, page.encode(errors="replace"), durable=False)


def _leaderboard(runs: Mapping[str, Results]) -> dict[str, Summary]:
    """Runs that can't be compared are not ranked against each other, but group by group."""
    summaries = {name: summarize_results(results) for name, results in runs.items()}
    ranked = sorted(runs, key=lambda name: _leaderboard_order(summaries[name]))
    found = side_by_side({name: runs[name] for name in ranked})
    ranked.sort(key=lambda name: found[name].group or 0)
    return {name: replace(summaries[name], comparability=found[name]) for name in ranked}


def _leaderboard_order(summary: Summary) -> tuple[bool, bool, float]:
    score = (summary.rq_pass_rate if summary.rq_only else summary.tf_win_rate).value
    doubtful = summary.simulated or summary.toy_judge or bool(summary.shard)
    return doubtful, summary.rq_only, 1 if score is None else -score


def _clips(dataset: Dataset, samples: Sequence[Sample], room: int) -> dict[str, str]:
    try:
        paths = clip_paths(dataset)
    except (IHBenchError, OSError):
        return {}
    return embedded_clips({s.id: paths[s.conversation_id, s.message_index] for s in samples}, room)


def _heard_different_audio(runs: Mapping[str, Results]) -> bool:
    return any(
        differ_in_input(*pair, "audio") is not False for pair in combinations(runs.values(), 2)
    )


def _gaps(runs: Mapping[str, Results], dataset: Dataset | None) -> Iterator[str]:
    if names := [n for n, run in runs.items() if not (dataset and describes(dataset, run))]:
        yield (
            f"No transcripts, audio or baseline replies for {', '.join(names)}: "
            "the dataset was not at hand. Give it with --dataset."
        )
    if names := [name for name, run in runs.items() if not run.replies]:
        yield f"No replies for {', '.join(names)}: the responses were not at hand."


def _overview(runs: Mapping[str, Results], summaries: Mapping[str, Summary]) -> dict[str, Any]:
    comparability = {name: summary.comparability for name, summary in summaries.items()}
    types = {kind for summary in summaries.values() for kind in summary.by_type}
    metrics = [
        metric
        for metric in HEADLINE_METRICS
        if any(score_tables.has_score(summary, metric) for summary in summaries.values())
    ]
    tradeoffs = (
        charts.tradeoff_chart(summaries, metric, title, measure)
        for title, measure in _TRADEOFFS.items()
        for metric in metrics
    )
    return {
        "runs": runs,
        "summaries": summaries,
        "metrics": metrics,
        "warnings": [note.text for note in document.warnings(summaries.values())],
        "comparability": [*document.comparability_notes(comparability)],
        "types": sorted(types, key=type_order),
        "depth_charts": [charts.depth_chart(summaries, metric) for metric in metrics],
        "tradeoff_charts": list(filter(None, tradeoffs)),
        "operations": list(score_tables.speed_and_cost_blocks(summaries)),
        "signals": list(score_tables.signal_blocks(summaries))[1:],
    }


def _median_latency(summary: Summary) -> float | None:
    seconds = summary.latency["reply_s"]
    return seconds.p50 if seconds else None


_TRADEOFFS = {
    "Median seconds to the whole reply": _median_latency,
    "Dollars per 1,000 replies": lambda summary: summary.cost_usd.model_per_1000_replies,
}


def _render(**values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script, style = ((_ASSETS / name).read_text("utf-8") for name in ("page.js", "page.css"))
    return environment.get_template("page.html.j2").render(
        **values,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        version=__version__,
        document=document,
        score_tables=score_tables,
    )
