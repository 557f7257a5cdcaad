"""Scores as one flat table: a line for each model, and for its types, depths and domains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace

from ihbench_async.analysis import conditions
from ihbench_async.analysis.paper import paper_rows
from ihbench_async.analysis.scores import (
    HEADLINE_METRICS,
    METRICS,
    STAGES,
    Percentiles,
    Scores,
    Summary,
)
from ihbench_async.analysis.standing import Standing
from ihbench_async.report.document import comparability_columns
from ihbench_async.report.markup import as_csv

Line = dict[str, object]


def score_csv(summaries: Mapping[str, Summary], standings: Mapping[str, Standing] | None) -> str:
    lines = []
    for name, summary in summaries.items():
        whole, *parts = _lines(name, summary)
        lines += [whole | (_standing(standings[name]) if standings else {}), *parts]
    for row in paper_rows() if standings else ():
        lines.append({"model": row.name, "group": "paper", **_estimates(row, HEADLINE_METRICS)})
    columns = list(dict.fromkeys(column for line in lines for column in line))
    # New columns go last, for scripts that count them.
    for line in lines:
        if line["group"] != "paper":
            summary = summaries[str(line["model"])]
            line |= _conditions(summary) | (_stages(summary) if line["group"] == "all" else {})
            line |= {"text_only": summary.text_only} | comparability_columns(summary)
    columns = list(dict.fromkeys([*columns, *(column for line in lines for column in line)]))
    lines += _paper_types() if standings else ()
    return as_csv([columns, *([line.get(column) for column in columns] for line in lines)])


def _paper_types() -> Iterator[Line]:
    for row in paper_rows():
        for kind, score in row.rq_by_type.items():
            scores = _estimates(replace(row, rq_pass_rate=score), ("rq_pass_rate",))
            yield {"model": row.name, "group": "paper_type", "part": kind, **scores}


def _lines(name: str, summary: Summary) -> Iterator[Line]:
    def line(group: str, part: str, scores: Scores) -> Line:
        of_run = ("planned", "answered", "judged", "simulated", "toy_judge", "shard", "ci")
        return {
            "model": name,
            "group": group,
            "part": part,
            "n": scores.n,
            **_estimates(scores, tuple(METRICS)),
            **{key: getattr(summary, key) for key in of_run},
        }

    yield line("all", "", summary) | _of_whole_run(summary)
    for group in ("type", "depth", "domain"):
        for part, scores in getattr(summary, f"by_{group}").items():
            # A spreadsheet would turn 5-9 into a date.
            yield line(group, part.replace("-", " to ") if group == "depth" else part, scores)


def _estimates(scores: object, metrics: tuple[str, ...]) -> Line:
    return {
        f"{metric}_{end}".removesuffix("_value"): value
        for metric in metrics
        for end, value in asdict(getattr(scores, metric)).items()
    }


def _of_whole_run(summary: Summary) -> Line:
    line: Line = {}
    for metric in METRICS:
        possible = (summary.possible or {}).get(metric, (None, None))
        line[f"{metric}_lowest_possible"], line[f"{metric}_highest_possible"] = possible
    line |= {name: signal.value for name, signal in summary.signals.items()}
    line |= _percentiles(summary.latency)
    return line | {f"cost_usd_{name}": cost for name, cost in asdict(summary.cost_usd).items()}


def _percentiles(latency: Mapping[str, Percentiles | None]) -> Line:
    return {
        f"{name}_{p}": getattr(seconds, p, None)
        for name, seconds in latency.items()
        for p in ("p50", "p90", "p99")
    }


def _conditions(summary: Summary) -> Line:
    return {"rq_only": summary.rq_only, **asdict(summary.line or conditions.Line())}


def _stages(summary: Summary) -> Line:
    return _percentiles({name: summary.stage_latency.get(name) for name in STAGES})


def _standing(standing: Standing) -> Line:
    line: Line = {"not_ranked": standing.not_ranked, "departures": "; ".join(standing.departures)}
    for metric in HEADLINE_METRICS:
        line[f"{metric}_rank"] = standing.rank.get(metric)
        line[f"{metric}_overlaps"] = "; ".join(standing.overlaps.get(metric, ()))
    return line
