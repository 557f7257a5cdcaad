"""`analyze modality`"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ihbench_async.analysis.comparability import input_changes, mismatches, require_comparable
from ihbench_async.analysis.conditions import line_of
from ihbench_async.analysis.modality import MARGINS, Gap, audio_minus_text, modality_gap
from ihbench_async.analysis.scores import HEADLINE_METRICS, METRICS, scored_metrics
from ihbench_async.errors import UsageError
from ihbench_async.report.analyses.common import p_value, run_label, with_runs
from ihbench_async.report.document import TITLES, Block, Grid, Heading, Note, signed
from ihbench_async.report.printing import Findings
from ihbench_async.report.summaries import pair_by_name, read_runs
from ihbench_async.store.results import Results

Pairs = Mapping[str, tuple[Results, Results]]  # audio, text


def modality_pairs(audio: Path, text: Path | None) -> Pairs:
    first = read_runs([audio])
    second = read_runs([text]) if text else first
    heard = {name: run for name, run in first.items() if not run.text_only}
    read = {name.removeprefix("textonly/"): run for name, run in second.items() if run.text_only}
    if text and not read:  # the toolkit's files don't say what they were given
        read = {name: run for name, run in second.items() if not run.model_settings}
    if not heard:
        raise UsageError(f"{audio}: holds no run on audio; that one comes first")
    if not read:
        raise UsageError(f"{text or audio}: holds no text-only run; give one as the second path")
    return pair_by_name(heard, read, any_names=text is not None)


def modality_findings(pairs: Pairs, *, force: bool) -> Findings:
    notes = [
        note
        for pair in pairs.values()
        for note in require_comparable(*pair, mismatches, input_changes, force=force)
    ]
    if len({str(line_of(audio)) for audio, _ in pairs.values()}) > 1:
        notes.append("The pooled rows mix runs that were heard over different lines.")
    models: dict[str, dict[str, Gap]] = {name: {} for name in pairs}
    pooled: dict[str, Gap] = {}
    blocks: list[Block] = []
    for metric in HEADLINE_METRICS:
        everything, rows = [], []
        for name, (audio, text) in pairs.items():
            differences = audio_minus_text(audio.rows, text.rows, METRICS[metric])
            everything += differences
            models[name][metric] = modality_gap(differences)
            if metric in scored_metrics(audio, text):
                rows.append(_row(run_label(name, audio), models[name][metric]))
        pooled[metric] = modality_gap(everything)
        if not rows:
            continue
        sections = [rows, [_row("pooled", pooled[metric])]] if len(pairs) > 1 else [rows]
        headings = ["model", "n", "difference", *(f"p within {m}" for m in MARGINS)]
        blocks += [
            Heading(f"{TITLES[metric]}: audio minus text"),
            Grid([*headings, "equivalent", "p audio is worse"], sections),
        ]
    blocks.append(Note("Paired by sample. In brackets: 95% t intervals.", "aside"))
    blocks += [Note(text, "warning") for text in notes]
    runs = {
        f"{name}: {side}": run
        for name, pair in pairs.items()
        for side, run in zip(("audio", "text"), pair, strict=True)
    }
    return with_runs(runs, {"models": models, "pooled": pooled, "notes": notes}, blocks)


def _row(name: str, gap: Gap) -> list[str]:
    p_values = (p_value(gap.p_equivalent.get(str(margin))) for margin in MARGINS)
    within = f"within {gap.equivalent_within}" if gap.equivalent_within else "not shown"
    return [name, str(gap.n), signed(gap), *p_values, within, p_value(gap.p_audio_worse)]
