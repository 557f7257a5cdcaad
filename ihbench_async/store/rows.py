"""Sample ids, and reading responses and results: ours or the reference toolkit's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeInt, ValidationError, WrapValidator, model_validator

from ihbench_async.errors import DataError
from ihbench_async.files.digest import digest
from ihbench_async.files.reading import Record, read_records, with_plain_keys
from ihbench_async.files.schema import AnySpelling, Identifier, Schema, parse
from ihbench_async.store.manifest import Manifest, planned_keys, read_manifest
from ihbench_async.store.spending import stored_cost

Key = tuple[str, int]  # sample id without its suffix, epoch

_SUFFIX = re.compile(r"(.*)_epoch(\d+)", re.DOTALL)


def _or_none(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


# No score rests on such a field, so another tool's shape for it doesn't make a file unreadable.
T = TypeVar("T")
Detail = Annotated[T | None, WrapValidator(_or_none)]


def response_id(key: Key, *, suffixed: bool) -> str:
    return f"{key[0]}_epoch{key[1]}" if suffixed else key[0]


def key_of(row: Mapping[str, Any]) -> Key:
    return _Row.model_validate(row).key


class _Row(Schema):
    sample_id: Identifier
    epoch: NonNegativeInt = 0
    simulated: bool = False
    fingerprint: Detail[str] = None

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
    timing: Detail[dict[str, float | None]] = None
    usage: Detail[dict[str, int]] = None

    @property
    def digest(self) -> str:
        return digest((self.response or "").encode())


class Assessment(Schema):
    criterion: str
    met: bool
    rationale: str = ""


class ResultRow(_Row):
    """A score is None where the toolkit's judge failed."""

    conversation_id: Identifier
    interruption_type: Annotated[str, AnySpelling]
    turn_depth: NonNegativeInt
    tf_win_score: float | None = Field(default=None, ge=0, le=1)
    rq_pass: bool | None = None
    rq_score: float | None = Field(default=None, ge=0, le=1)
    toy_judge: bool = False
    tf_model_position: Detail[str] = None
    tf_comparison_rationale: Detail[str] = None
    tf_swapped_win_score: Detail[float] = None
    rq_assessments: Detail[tuple[Assessment, ...]] = None
    repeated_share: Detail[float] = None
    continuation: Detail[float] = None
    response_words: Detail[int] = None
    baseline_words: Detail[int] = None
    domain: Detail[str] = None
    ending: Detail[str] = None
    response_digest: Detail[str] = None

    @property
    def judged(self) -> bool:
        return None not in (self.tf_win_score, self.rq_pass, self.rq_score)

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
    rows = parse_rows(schema, read_records(path, faults, may_be_torn=manifest is not None), faults)
    if manifest and any(row.fingerprint != manifest.fingerprint for row in rows.values()):
        manifest = None  # it was left by a run whose rows have been replaced
    return rows, manifest


@dataclass(frozen=True, kw_only=True)
class Results:
    """A results file, with what the files round it add. Costs are dollars, or None if unknown."""

    path: Path
    rows: tuple[ResultRow, ...]
    planned: frozenset[Key]
    manifest: Manifest | None = None
    responses_manifest: Manifest | None = None
    replies: Mapping[Key, ResponseRow] = field(default_factory=dict)
    model_cost: float | None = None
    judge_cost: float | None = None

    @property
    def answered(self) -> int:
        return len(self.planned & (self.replies.keys() | {row.key for row in self.rows}))

    @property
    def simulated(self) -> bool:
        return any(row.simulated for row in (*self.rows, *self.replies.values()))

    @property
    def toy_judge(self) -> bool:
        return any(row.toy_judge for row in self.rows)

    @property
    def model_settings(self) -> Mapping[str, Any]:
        if self.responses_manifest:
            return self.responses_manifest.settings
        return (self.manifest and self.manifest.responses_settings) or {}

    @property
    def text_only(self) -> bool:
        return bool(self.model_settings.get("text_only", self.path.parent.name == "textonly"))

    @property
    def variant(self) -> str | None:
        """The toolkit's name for a run on other than the usual input."""
        if self.text_only:
            return "textonly"
        return "notag" if self.path.parent.name == "notag" else None

    @property
    def replacements(self) -> dict[str, str]:
        """The `audio_dir` that was heard and the `baseline_responses` judged against, if given."""
        sources = {
            "audio_dir": None if self.text_only else self.responses_manifest or self.manifest,
            "baseline_responses": self.manifest,
        }
        return {
            key: source.operational[key]
            for key, source in sources.items()
            if source and key in source.operational
        }

    @property
    def shard(self) -> str | None:
        """`I/N`, if these rows are only one shard of a run."""
        return self._sharded.operational["shard"] if self._sharded else None

    @property
    def planned_in_all_shards(self) -> frozenset[Key]:
        plan = (self._sharded and self._sharded.plan_of_all_shards) or {}
        return self.planned | {(id, epoch) for id, epochs in plan.items() for epoch in epochs}

    @property
    def _sharded(self) -> Manifest | None:
        manifests = filter(None, (self.manifest, self.responses_manifest))
        return next((each for each in manifests if "shard" in each.operational), None)

    def reply_to(self, row: ResultRow) -> str | None:
        """The reply that was judged, if it is still at hand."""
        reply = self.replies.get(row.key)
        return reply.response if reply and row.response_digest in (None, reply.digest) else None


def read_results(path: Path) -> Results:
    rows, manifest = read_rows(ResultRow, path)
    source = _responses_path(path, manifest)
    responses, made_with = _read_responses(source, manifest)
    replies = {key: row for key, row in responses.items() if row.response is not None}
    usages = (row.usage for row in replies.values())
    return Results(
        path=path,
        rows=tuple(rows.values()),
        # With no manifest, only the responses show what was never judged.
        planned=frozenset(rows.keys() | (planned_keys(manifest) if manifest else responses.keys())),
        manifest=manifest,
        responses_manifest=made_with,
        replies=replies,
        model_cost=stored_cost(source, made_with, usages) if source else None,
        judge_cost=stored_cost(path, manifest),
    )


def _responses_path(results: Path, manifest: Manifest | None) -> Path | None:
    if manifest:
        return results.parent / manifest.responses if manifest.responses else None
    # The toolkit's layout: results/[variant/]NAME.jsonl beside responses/[variant/]NAME.jsonl.
    results = results.absolute()
    folder = next((each for each in results.parents[:2] if each.name == "results"), None)
    return folder.with_name("responses") / results.relative_to(folder) if folder else None


def _read_responses(
    path: Path | None, of_results: Manifest | None
) -> tuple[dict[Key, ResponseRow], Manifest | None]:
    if path is None or not path.is_file():
        return {}, None
    try:
        rows, manifest = read_rows(ResponseRow, path)
    except DataError:
        return {}, None  # the scores don't depend on them
    if of_results and of_results.responses_settings != (manifest.settings if manifest else None):
        return {}, None  # another run has taken the file's place
    return rows, manifest
