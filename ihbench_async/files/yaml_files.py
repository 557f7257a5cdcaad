"""YAML input."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ihbench_async.errors import DataError
from ihbench_async.files.reading import plain_key, read_text
from ihbench_async.files.sizes import DEEPEST_NESTING, LARGEST_SETTINGS_BYTES, MOST_YAML_VALUES

# Text copied from a web page has these where YAML needs a space: in an indent, or after : or -.
_ODD_SPACES = "\xa0\u202f\u3000" + "".join(map(chr, range(0x2000, 0x200C)))
_ODD_SPACE = re.compile(rf"[ -]*?(?:[\w.-]+: *|-)?([{_ODD_SPACES}])")


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """`as_text` keeps every value as it was typed: an account number 0123 is not 83."""
    text = read_text(path, LARGEST_SETTINGS_BYTES)
    loader = yaml.BaseLoader if as_text else yaml.SafeLoader
    try:
        _check_size(path, text)
        _check_plain_scalars(path, text)
        if faults := _repeated_keys(path, yaml.compose(text, loader)):
            raise DataError(faults)
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        _refuse_odd_spaces(path, text, range(text.count("\n") + 1))
        # Not str(error): it quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or "it holds a control character or a bad date"
        raise DataError([f"{where}: not valid YAML: {problem}"]) from None


def _check_plain_scalars(path: Path, text: str) -> None:
    """Inside a block of text, or between words, any space is the writer's."""
    starts = set()
    for token in () if text.isascii() else yaml.scan(text, yaml.BaseLoader):
        if isinstance(token, yaml.ScalarToken) and token.plain:
            starts.add(token.start_mark.line)
            if token.value[-1] in _ODD_SPACES:
                raise _odd_space(path, token.end_mark.line, token.value[-1])
    _refuse_odd_spaces(path, text, sorted(starts))


def _refuse_odd_spaces(path: Path, text: str, line_numbers: Iterable[int]) -> None:
    lines = text.splitlines()
    for number in line_numbers:
        if number < len(lines) and (found := _ODD_SPACE.match(lines[number])):
            raise _odd_space(path, number, found[1])


def _odd_space(path: Path, line: int, space: str) -> DataError:
    name = f"{unicodedata.name(space).lower()} (U+{ord(space):04X})"
    return DataError([f"{path}:{line + 1}: has a {name}; type a plain space there"])


def _check_size(path: Path, text: str) -> None:
    """Counts values as aliases would expand them, without building any."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MOST_YAML_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        where = f"{path}:{event.start_mark.line + 1}" if event.start_mark else path
        if len(opened) > DEEPEST_NESTING:
            raise DataError([f"{where}: nested deeper than the limit of {DEEPEST_NESTING}"])
        if total > MOST_YAML_VALUES:
            limit = f"the limit of {MOST_YAML_VALUES:,} values"
            raise DataError([f"{where}: with its aliases expanded, this is past {limit}"])


def _repeated_keys(path: Path, node: yaml.Node | None) -> list[str]:
    """A parser would keep the last, and say nothing."""
    if isinstance(node, yaml.SequenceNode):
        return [fault for item in node.value for fault in _repeated_keys(path, item)]
    faults, seen = [], set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if (name := plain_key(str(key.value))) in seen:
            faults.append(f"{path}:{key.start_mark.line + 1}: {name}: given twice")
        seen.add(name)
        faults += _repeated_keys(path, value)
    return faults
