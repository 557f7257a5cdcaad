"""Reading the JSON that a model was asked for."""

from __future__ import annotations

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)


def parse_answer(shape: type[M], answer: str) -> M:
    """Raises `ValueError`, with the first fault."""
    answer = answer.strip()
    if not answer.startswith("{") and (fenced := _FENCED.search(answer)):
        answer = fenced[1]
    try:
        return shape.model_validate_json(answer)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(" ".join([*map(str, fault["loc"]), fault["msg"]])) from None
