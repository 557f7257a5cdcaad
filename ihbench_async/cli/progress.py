"""Progress on stderr: live on a terminal, plain lines elsewhere."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Sequence

import anyio
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from ihbench_async.cli.terminal import terminal_is_behind
from ihbench_async.engine.progress import JobProgress, StageProgress
from ihbench_async.files.text import one_line

_REDRAW_EVERY_S = 0.5
_LINE_EVERY_S = 5.0
_BAR_WIDTH = 16


class NoticeHandler(logging.Handler):
    """Prints warnings through the console, which keeps them above the live display."""

    def __init__(self, console: Console) -> None:
        super().__init__(logging.WARNING)
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), style="yellow", soft_wrap=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


async def show_progress(jobs: Sequence[JobProgress], console: Console) -> None:
    """Runs until it is cancelled."""
    started = anyio.current_time()
    told: set[str | None] = {None}

    def tell_of_stops() -> None:
        # The rest of the run may go on for long after one stage has stopped.
        halts = [stage.limiter.halt.reason for job in jobs for _, stage in _stages(job)]
        for reason in set(halts) - told if None in halts else ():
            console.print(f"Stopped: {reason}", style="bold red", soft_wrap=True)
            told.add(reason)

    if not console.is_terminal or console.is_dumb_terminal:
        for line in itertools.count():
            tell_of_stops()
            for job in () if line and terminal_is_behind() else jobs:
                console.print(plain_line(job, anyio.current_time() - started), soft_wrap=True)
            await anyio.sleep(_LINE_EVERY_S)
    # Drawn from the event loop: a drawing thread would hold up audio for whole time slices.
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            tell_of_stops()
            elapsed_s = anyio.current_time() - started
            lines = [line for job in jobs for line in _live_lines(job, elapsed_s)]
            live.update(Group(*lines), refresh=not terminal_is_behind())
            await anyio.sleep(_REDRAW_EVERY_S)


def plain_line(job: JobProgress, elapsed_s: float) -> str:
    stages = [f"{label} {_status(stage, elapsed_s)}" for label, stage in _stages(job)]
    return " | ".join([f"[{duration(elapsed_s)}] {_heading(job)}", *stages])


def _live_lines(job: JobProgress, elapsed_s: float) -> Iterator[Text]:
    yield Text(_heading(job), style="bold")
    for label, stage in _stages(job):
        filled = _BAR_WIDTH * stage.done // max(stage.planned, 1)
        bar = [("━" * filled, "green"), ("─" * (_BAR_WIDTH - filled), "dim")]
        yield Text.assemble(f"  {label:8} ", *bar, f" {_status(stage, elapsed_s)}")


def _stages(job: JobProgress) -> list[tuple[str, StageProgress]]:
    stages = [
        ("written", job.conversations),
        ("answered", job.replies),
        ("cut in", job.cut_ins),
        ("heard", job.transcripts),
        ("judged", job.verdicts),
    ]
    return [(label, stage) for label, stage in stages if stage]


def _heading(job: JobProgress) -> str:
    heading = one_line(job.name)
    if any(stage.simulated for _, stage in _stages(job)):
        heading += " (simulated)"
    if (judged := job.verdicts) and (scored := judged.done - judged.set_aside):
        tf, rq = judged.tf_wins / scored, judged.rq_passes / scored
        scores = f"TF {tf:.3f}, " * (not judged.rq_only) + f"RQ {rq:.3f}"
        heading += f"  so far {scores}" + " (toy judge)" * judged.toy_judge
    return heading


def _status(stage: StageProgress, elapsed_s: float) -> str:
    parts = [f"{stage.done}/{stage.planned}"]
    left = stage.planned - stage.done - len(stage.missing)
    if stage.done > stage.resumed and elapsed_s > 0:
        rate = (stage.done - stage.resumed) / elapsed_s
        parts += [f"{rate:.2g}/s" if rate < 10 else f"{rate:.0f}/s", f"ETA {duration(left / rate)}"]
    parts.append(f"{stage.retries} retries")
    if stage.limiter.halt.reason:
        parts.append("stopped")
    elif waiting_for := stage.limiter.health.waiting_for:
        parts.append(f"waiting for {waiting_for}")
    if stage.missing:
        parts.append(f"{len(stage.missing)} missing")
    return ", ".join(parts)
