"""What a run was scored on, and what line its caller was heard over."""

from __future__ import annotations

from dataclasses import dataclass, fields

from ihbench_async.store.live_run import LiveRun
from ihbench_async.store.results import Results
from ihbench_async.store.rows import CutInRow, Key

Run = Results | LiveRun


@dataclass(frozen=True, kw_only=True)
class Line:
    """What was done to the caller's audio on its way to the model."""

    channel: str | None = None
    noise_snr_db: float | None = None
    noise: str | None = None
    packet_loss: float | None = None

    def __str__(self) -> str:
        parts = [f"{self.channel} line"] if self.channel else []
        if self.noise_snr_db is not None:
            parts.append(f"{self.noise or ''} noise at {self.noise_snr_db:g} dB SNR".lstrip())
        if self.packet_loss:
            parts.append(f"{100 * self.packet_loss:g}% packet loss")
        return ", ".join(parts)


def line_of(results: Run) -> Line | None:
    """None if the audio was sent as it is stored, or not at all."""
    line = Line(**{each.name: results.model_settings.get(each.name) for each in fields(Line)})
    text_only = isinstance(results, Results) and results.text_only
    return line if str(line) and not text_only else None


def judge_of(run: LiveRun) -> str | None:
    if run.results is None:
        return None
    if run.results_manifest and (model := run.results_manifest.settings.get("model")):
        return str(model)
    return ", ".join(sorted({each.rq_judged_by or "" for each in run.verdicts} - {""})) or "unknown"


def finished_keys(run: Run) -> set[Key]:
    return {row.key for row in run.rows if isinstance(row, CutInRow) or row.judged}


def is_rq_only(results: Results) -> bool:
    stated = results.manifest and results.manifest.settings.get("rq_only")
    return bool(stated) or any(row.rq_only for row in results.rows)
