"""What a stored run cost, from the usage in its rows and its journal."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ihbench_async.config.prices import Prices
from ihbench_async.files.reading import read_records
from ihbench_async.store.manifest import Manifest, beside
from ihbench_async.usage import Usage, usage_from_json


def stored_cost(path: Path, manifest: Manifest | None, of_rows: Iterable[Any] = ()) -> float | None:
    """Dollars, failed attempts included. None if a price, or any answer's usage, is unknown."""
    journal = beside(path, "journal")
    if not (manifest and manifest.operational.get("prices") and journal.is_file()):
        return None
    faults: list[str] = []
    entries = (record.fields for record in read_records(journal, faults, may_be_torn=True))
    usages = [*of_rows]
    usages += [entry.get("usage") for entry in entries if "verdict" in entry or entry.get("usage")]
    if faults or not usages or not all(isinstance(usage, dict) for usage in usages):
        return None
    total = sum(filter(None, map(usage_from_json, usages)), Usage())
    return Prices.model_validate(manifest.operational["prices"]).cost(total)
