"""A load test as a table, as JSON and as a plot."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2
import orjson
import typer

from ihbench_async.diagnostics.load_test import Latency, Level, Metric, highest_meeting
from ihbench_async.files.writing import name_of_our_own, write_atomically
from ihbench_async.report.terminal import console, table

FORMAT_VERSION = 1
_PLOT_SIGNATURE = b"Replies per second"
_SIMULATED = "SIMULATED: the endpoint was the simulator, so these figures measure no model."
_HARNESS_LATE = "* The harness itself was over 10 ms late here. Don't blame the endpoint."
_WIDTH, _HEIGHT = 300, 180  # of each plot's area; bench_plot.svg.j2 draws round them


@dataclass(frozen=True)
class LoadTest:
    name: str
    levels: list[Level]
    slo_s: float | None
    slo_metric: Metric

    @property
    def highest(self) -> int | None:
        if self.slo_s is None:
            return None
        return highest_meeting(self.levels, self.slo_s, self.slo_metric)

    def notes(self) -> Iterator[str]:
        if any(level.harness_late for level in self.levels):
            yield _HARNESS_LATE
        if self.slo_s is not None:
            objective = f"p95 {self.slo_metric.replace('_', ' ')} within {self.slo_s:g} s"
            yield f"Highest concurrency with {objective} and no failure: {self.highest or 'none'}"
        if any(level.simulated for level in self.levels):
            yield _SIMULATED


def show(test: LoadTest, *, as_json: bool) -> None:
    if as_json:
        typer.echo(_json(test).decode())
        return
    # Levels run across, so that the table fits a narrow terminal.
    laid_out = table("concurrency", *map(_label, test.levels))
    for heading, cell in _ROWS.items():
        laid_out.add_row(heading, *map(cell, test.levels))
    out = console()
    out.print(laid_out)
    for note in test.notes():
        out.print(note, soft_wrap=True)


def save(test: LoadTest, folder: Path) -> tuple[Path, Path]:
    figures = name_of_our_own(folder / "bench.json", b'"replies_per_s"')
    write_atomically(figures, _json(test))
    template = Path(__file__).with_name("bench_plot.svg.j2").read_text("utf-8")
    plot = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    picture = plot.render(name=test.name, notes=list(test.notes()), plots=_plots(test))
    image = name_of_our_own(folder / "bench.svg", _PLOT_SIGNATURE)
    write_atomically(image, picture.encode())
    return figures, image


def _json(test: LoadTest) -> bytes:
    fields = {"format_version": FORMAT_VERSION, **asdict(test), "highest_meeting_slo": test.highest}
    return orjson.dumps(fields, option=orjson.OPT_INDENT_2)


def _label(level: Level) -> str:
    return f"{level.concurrency}{'*' * level.harness_late}"


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1000 * seconds:,.1f}"


def _latency_row(field: str, rank: str) -> Callable[[Level], str]:
    return lambda level: _milliseconds(getattr(getattr(level, field), rank, None))


_ROWS: dict[str, Callable[[Level], str]] = {
    "replies": lambda level: f"{level.replies:,}",
    "replies/s": lambda level: f"{level.replies_per_s:,.2f}",
    "audio s/s": lambda level: f"{level.audio_s_per_s:,.1f}",
    **{
        f"{title} {rank}, ms": _latency_row(field, rank)
        for title, field in (("first token", "first_token_s"), ("completion", "completion_s"))
        for rank in Latency.__dataclass_fields__
    },
    "refusals": lambda level: str(level.refusals),
    "errors": lambda level: str(level.errors),
    "missing": lambda level: str(level.missing),
    "our chunks late p99, ms": lambda level: _milliseconds(level.chunk_late_p99_s),
    "our loop lag p99, ms": lambda level: _milliseconds(level.loop_lag_p99_s),
}


def _plots(test: LoadTest) -> list[dict[str, Any]]:
    levels = test.levels
    latencies = {
        f"{title} {rank}": [getattr(getattr(level, field), rank, None) for level in levels]
        for title, field in (("first token", "first_token_s"), ("completion", "completion_s"))
        for rank in ("p50", "p95")
    }
    throughput: list[float | None] = [level.replies_per_s for level in levels]
    return [
        _plot("Replies per second", levels, {"": throughput}, None),
        _plot("Latency, seconds", levels, latencies, test.slo_s),
    ]


def _plot(
    title: str, levels: list[Level], series: dict[str, list[float | None]], limit: float | None
) -> dict[str, Any]:
    known = [value for values in series.values() for value in values if value]
    top = _round_top(max([*known, limit or 0]) or 1)
    xs = [round(_WIDTH * (place + 0.5) / len(levels), 1) for place in range(len(levels))]

    def y(value: float) -> float:
        return round(_HEIGHT * (1 - value / top), 1)

    lines = {
        name: [(x, y(value)) for x, value in zip(xs, values, strict=True) if value is not None]
        for name, values in series.items()
    }
    return {
        "title": title,
        "x_ticks": list(zip(xs, map(_label, levels), strict=True)),
        "y_ticks": [(y(top * fifth / 5), f"{top * fifth / 5:g}") for fifth in range(6)],
        "lines": {name: points for name, points in lines.items() if points},
        "limit": limit and y(limit),
    }


def _round_top(value: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1, 2, 2.5, 5, 10) if step * magnitude >= value)
