"""The dataset's card, and its copy in the hub's layout."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import jinja2

from ihbench_async._version import __version__
from ihbench_async.authoring.generation import Generation
from ihbench_async.dataset.loading import load_dataset
from ihbench_async.dataset.model import INTERRUPTION_TYPES
from ihbench_async.engine.progress import Outcome
from ihbench_async.files.writing import write_atomically


def publish(generation: Generation, baseline: Outcome | None) -> None:
    write_atomically(generation.card, _card(generation, baseline, for_hub=False))
    # A copy that an earlier start made must not fall behind.
    wanted = generation.plan.parquet or generation.parquet.exists()
    if wanted and baseline and baseline.complete:
        from ihbench_async.authoring.hub_layout import write_hub_layout

        rows = [row for _, row in sorted(generation.rows.items())]
        write_hub_layout(generation.parquet, rows, load_dataset(generation.path), generation.audio)
        card = _card(generation, baseline, for_hub=True)
        write_atomically(generation.parquet / "README.md", card)


def sample_counts(generation: Generation) -> dict[str, int]:
    messages = (
        row["conversation_history"][rubric["interrupting_user_message_index"]]
        for row in generation.rows.values()
        for rubric in row["rubrics"]
    )
    counts = Counter(message["interruption_spec"]["interruption_type"] for message in messages)
    return {kind: counts[kind] for kind in INTERRUPTION_TYPES}


def losses(generation: Generation) -> list[str]:
    """All that was dropped, and why."""
    whole = [f"{e['dropped']}, a whole draft: {e['reason']}" for e in generation.journal.dropped]
    rows = generation.rows.values()
    parts = [f"{row['id']}, {loss}" for row in rows for loss in row["generation"]["dropped"]]
    return sorted(" ".join(loss.split()) for loss in whole + parts)


def repair_count(generation: Generation) -> int:
    return sum(len(row["generation"]["repaired"]) for row in generation.rows.values())


def _card(generation: Generation, baseline: Outcome | None, *, for_hub: bool) -> bytes:
    source = Path(__file__).with_name("card.md.j2").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(
        source, trim_blocks=True, keep_trailing_newline=True
    )
    return template.render(
        plan=generation.plan,
        for_hub=for_hub,
        version=__version__,
        simulated=generation.progress.simulated or (baseline and baseline.simulated),
        conversations=len(generation.rows),
        complete=not generation.unfinished and baseline and baseline.complete,
        counts=sample_counts(generation),
        by_first_method=sum(map(generation.journal.is_by_first_method, generation.rows)),
        repairs=repair_count(generation),
        losses=losses(generation),
    ).encode()
