"""Short content hashes, as stored in manifests and rows."""

from __future__ import annotations

import hashlib
from pathlib import Path

import orjson

_HEX_DIGITS = 16


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_HEX_DIGITS]


def json_digest(value: object) -> str:
    return digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HEX_DIGITS]
