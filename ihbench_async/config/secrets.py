"""Keeps keys, and what `${...}` put into an address or a request, out of files and messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from ihbench_async.files.digest import digest

_KEY = "[key]"
_HIDDEN = re.compile(r"(.*\$\{.*) #([0-9a-f]{16})", re.DOTALL)  # as typed, and the value's digest
_NAMES_A_KEY = re.compile(
    r"(api.?key|subscription.key|secret(.key)?|password|authorization|cookie"
    r"|(^|access.?|auth.?|api.?|bearer.?|hf.?)token)$",
    re.IGNORECASE,
)
# A placeholder such as "x" is no secret, and blanking it would garble a message.
_SHORTEST_KEY = 8
_SHORTEST_VARIABLE = 4
_PIECE_IN_MESSAGE = 10  # servers quote part of a key, and so would our own cutting of a message
_PIECE_IN_REPLY = 16  # too long to be said by chance


class Secrets:
    def __init__(
        self, keys: Iterable[str], variables: Mapping[str, str], headers: Iterable[str] = ()
    ) -> None:
        """`variables` has the values by name. Any header's value may be a key, for all we know."""
        self._headers = [value for value in headers if len(value) >= _SHORTEST_KEY]
        self._keys = [key for key in keys if len(key) >= _SHORTEST_KEY]
        parts = {
            part.strip().rstrip("/"): f"${{{name}}}"
            for name, value in variables.items()
            for part in (value.split(",") if "://" in value else [value])
        }
        self._variables = {part: parts[part] for part in sorted(parts, key=len)[::-1] if part}
        self._telltales = {
            *(piece for key in self._keys for piece in _pieces(key, _PIECE_IN_REPLY)),
            *self._variables,
        }
        self._telltales = set(filter(_is_no_word, self._telltales))

    def redact(self, message: str) -> str:
        for key in self._keys:
            message = _blank(message, key, _KEY)
        for value, name in self._variables.items():
            for spelling in _spellings(value):
                message = _blank(message, spelling, name)
        for value in self._headers:
            message = _blank(message, value, "[header]")
        return message

    def quoted_in(self, answer: str) -> bool:
        return any(telltale in answer for telltale in self._telltales)

    def hide(self, setting: Any) -> Any:
        """The setting as a manifest holds it. A digest still shows when a variable has changed."""
        if isinstance(setting, dict):
            return {name: self.hide(value) for name, value in setting.items()}
        if isinstance(setting, list):
            return [self.hide(value) for value in setting]
        if not isinstance(setting, str):
            return setting
        names = self._variables | dict.fromkeys(self._keys, _KEY)
        values = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        typed = re.sub(values, lambda found: names[found[0]], setting)
        has_variable = any(names[found] != _KEY for found in re.findall(values, setting))
        return f"{typed} #{digest(setting.encode())}" if has_variable else typed


def keys_in(setting: Any) -> Iterator[str]:
    """The values whose names say that they are keys."""
    if isinstance(setting, list):
        yield from (key for value in setting for key in keys_in(value))
    for name, value in setting.items() if isinstance(setting, dict) else ():
        if isinstance(value, str) and _NAMES_A_KEY.search(name):
            yield value.removeprefix("Bearer ")
        yield from keys_in(value)


def same_setting(first: Any, second: Any) -> bool:
    """Compares settings from manifests, of which either may have been hidden."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            same_setting(value, second[name]) for name, value in first.items()
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_setting, first, second))
    if not (isinstance(first, str) and isinstance(second, str)) or first == second:
        return bool(first == second)
    ours, theirs = _HIDDEN.fullmatch(first), _HIDDEN.fullmatch(second)
    if ours and theirs:
        return ours[2] == theirs[2]
    if hidden := ours or theirs:
        # Version 0.1.0 stored an address expanded, and `client_kwargs` as typed.
        plain = second if ours else first
        return plain == hidden[1] or digest(plain.encode()) == hidden[2]
    return _same_but_for_keys(first, second) or _same_but_for_keys(second, first)


def _same_but_for_keys(hidden: str, other: str) -> bool:
    """Keys may change, and version 0.1.0 stored those within a setting."""
    return bool(re.fullmatch(".+".join(map(re.escape, hidden.split(_KEY))), other))


def _is_no_word(text: str) -> bool:
    """A model may well say "not-needed" or a tenant's name, and that must not fail its reply."""
    if len(text) < _SHORTEST_KEY or " " in text or "://" in text:
        return False
    return len(text) >= _PIECE_IN_REPLY or len(re.findall(r"\d\D|\D\d", text)) > 1


def _spellings(value: str) -> list[str]:
    """Libraries quote an address's host by itself."""
    if "://" in value:
        return [value.partition("://")[2], urlsplit(value).hostname or value]
    return [value] if len(value) >= _SHORTEST_VARIABLE else []


def _pieces(secret: str, size: int) -> set[str]:
    return {secret[start : start + size] for start in range(max(1, len(secret) - size + 1))}


def _blank(message: str, secret: str, label: str) -> str:
    """Replaces each stretch of the message that is made of pieces of the secret."""
    pieces = "|".join(map(re.escape, _pieces(secret, _PIECE_IN_MESSAGE)))
    kept, end = [], 0
    for found in re.finditer(f"(?=({pieces}))", message, re.IGNORECASE):
        if found.start() >= end:
            kept += [message[end : found.start()], label]
        end = found.end(1)
    return "".join(kept) + message[end:]
