"""Sample ids, and reading responses and results: ours or the reference toolkit's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeInt, model_validator

from ihbench_async.errors import DataError
from ihbench_async.files.digest import digest
from ihbench_async.files.reading import Record, read_records, with_plain_keys
from ihbench_async.files.schema import AnySpelling, Identifier, Schema, parse
from ihbench_async.store.manifest import Manifest, planned_keys, read_manifest

Key = tuple[str, int]  # sample id without its suffix, epoch

_SUFFIX = re.compile(r"(.*)_epoch(\d+)", re.DOTALL)


def response_id(key: Key, *, suffixed: bool) -> str:
    return f"{key[0]}_epoch{key[1]}" if suffixed else key[0]


def key_of(row: Mapping[str, Any]) -> Key:
    return _Row.model_validate(row).key


class _Row(Schema):
    sample_id: Identifier
    epoch: NonNegativeInt = 0
    simulated: bool = False

    @model_validator(mode="before")
    @classmethod
    def _split_suffix(cls, fields: Any) -> Any:
        fields = with_plain_keys(fields)
        if suffixed := _SUFFIX.fullmatch(str(fields.get("sample_id"))):
            epoch = int(suffixed[2])
            if str(fields.get("epoch", epoch)) != str(epoch):
                raise ValueError(f"epoch: {fields['epoch']} contradicts the id {suffixed[0]}")
            return fields | {"sample_id": suffixed[1], "epoch": epoch}
        return fields

    @property
    def key(self) -> Key:
        return self.sample_id, self.epoch


class ResponseRow(_Row):
    response: str | None  # the toolkit writes null where it got no text
    ending: str | None = None

    @property
    def digest(self) -> str:
        return digest((self.response or "").encode())


class ResultRow(_Row):
    """A score is None where the toolkit's judge failed."""

    conversation_id: Identifier
    interruption_type: Annotated[str, AnySpelling]
    turn_depth: NonNegativeInt
    tf_win_score: float | None = Field(default=None, ge=0, le=1)
    rq_pass: bool | None = None
    rq_score: float | None = Field(default=None, ge=0, le=1)
    toy_judge: bool = False

    @model_validator(mode="before")
    @classmethod
    def _is_not_a_response(cls, fields: Any) -> Any:
        names = with_plain_keys(fields).keys()
        if "response" in names and not names & {"tf_win_score", "rq_pass"}:
            raise ValueError("this is a response, not a result; run `ihbench judge` on the file")
        return fields


R = TypeVar("R", bound=_Row)


def parse_rows(schema: type[R], records: Iterable[Record], faults: list[str]) -> dict[Key, R]:
    """Raises one error with every fault, those that came with `faults` included."""
    rows: dict[Key, R] = {}
    for record in records:
        if (row := parse(schema, record, faults)) is None:
            continue
        if row.key in rows:
            faults.append(f"{record.where}: a second row for {row.sample_id}, epoch {row.epoch}")
        rows[row.key] = row
    if faults:
        raise DataError(faults)
    return rows


def read_rows(schema: type[R], path: Path) -> tuple[dict[Key, R], Manifest | None]:
    """The rows, and their manifest if they are ours. Safe while a run is writing them."""
    manifest = read_manifest(path)
    faults: list[str] = []
    records = list(read_records(path, faults, may_be_torn=manifest is not None))
    if manifest and any(row.fields.get("fingerprint") != manifest.fingerprint for row in records):
        manifest = None  # it was left by a run whose rows have been replaced
    return parse_rows(schema, records, faults), manifest


@dataclass(frozen=True)
class Results:
    rows: tuple[ResultRow, ...]
    planned: frozenset[Key]
    answered: int
    manifest: Manifest | None


def read_results(path: Path) -> Results:
    rows, manifest = read_rows(ResultRow, path)
    planned = frozenset(rows.keys() | (planned_keys(manifest) if manifest else ()))
    answered = set(rows)
    if (
        manifest
        and manifest.responses
        and (responses := path.parent / manifest.responses).is_file()
    ):
        replies, _ = read_rows(ResponseRow, responses)
        answered |= {key for key, row in replies.items() if row.response is not None}
    return Results(tuple(rows.values()), planned, len(answered & planned), manifest)
