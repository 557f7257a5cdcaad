"""Checking a record against a pydantic model, with faults in the user's terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from ihbench_async.errors import did_you_mean
from ihbench_async.files.reading import Record, plain_word, with_plain_keys

AnySpelling = BeforeValidator(lambda word: plain_word(word) if isinstance(word, str) else word)
Identifier = Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id)]


class Schema(BaseModel):
    """A frozen record whose keys may come in any letter case or spacing."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, fields: Any) -> Any:
        return with_plain_keys(fields) if isinstance(fields, Mapping) else fields


S = TypeVar("S", bound=Schema)


def parse(schema: type[S], record: Record, faults: list[str]) -> S | None:
    """The record as a `schema`; or None, with every reason added to `faults`."""
    try:
        return schema.model_validate(record.fields)
    except ValidationError as error:
        faults.extend(f"{record.where}: {_describe(schema, fault)}" for fault in error.errors())
        return None


def _describe(schema: type[Schema], fault: Mapping[str, Any]) -> str:
    field = ".".join(str(part) for part in fault["loc"])
    problem = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        problem = "missing"
    elif fault["type"] == "extra_forbidden":
        problem = "unknown key"
        if len(fault["loc"]) == 1:
            problem += f"; {did_you_mean(field, schema.model_fields)}"
    return f"{field}: {problem}" if field else problem
