"""The prompts in a user's own copy of the reference toolkit's `judge.py`, which is never run."""

from __future__ import annotations

import ast
import string
import warnings
from pathlib import Path

from ihbench_async.errors import DataError
from ihbench_async.files.reading import read_text
from ihbench_async.files.sizes import LARGEST_SETTINGS_BYTES

# What `str.format` fills into each. The system prompts are sent as they are.
_SLOTS = {
    "TF_SYSTEM": (),
    "TF_USER": ("conversation_history", "criterion", "option_a", "option_b"),
    "RQ_SYSTEM": (),
    "RQ_USER": ("conversation_history", "criteria", "response"),
}
_EXPECTED = "give the reference toolkit's ihbench/judge.py, or a folder of templates"


def read_toolkit_prompts(path: Path) -> dict[str, str]:
    """The four strings, by name. Raises one error with every fault."""
    module = _parsed(path)
    prompts, faults = {}, []
    if absent := [name for name in _SLOTS if not _places_set(module, name)]:
        raise DataError([f"{path}: does not set {', '.join(absent)}; {_EXPECTED}"])
    for name, slots in _SLOTS.items():
        try:
            prompts[name] = _constant(module, name)
            if slots:
                _check_slots(prompts[name], slots)
        except ValueError as fault:
            faults.append(f"{path}:{_places_set(module, name)[-1].lineno}: {name} {fault}")
    if faults:
        raise DataError(faults)
    return prompts


def _parsed(path: Path) -> ast.Module:
    source = read_text(path, LARGEST_SETTINGS_BYTES)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the style of code that is not ours
            return ast.parse(source)
    except SyntaxError as error:
        place = f"{path}:{error.lineno or 1}"
        raise DataError([f"{place}: this is not Python ({error.msg}); {_EXPECTED}"]) from error
    except (ValueError, RecursionError, MemoryError) as error:  # zero bytes, or endless nesting
        raise DataError([f"{path}: this can't be read as Python; {_EXPECTED}"]) from error


def _places_set(module: ast.Module, name: str) -> list[ast.Name]:
    names = (node for node in ast.walk(module) if isinstance(node, ast.Name))
    return [node for node in names if node.id == name and isinstance(node.ctx, ast.Store)]


def _constant(module: ast.Module, name: str) -> str:
    place, *others = _places_set(module, name)
    if others:
        raise ValueError("is set more than once, so only running the file would show its text")
    for statement in module.body:
        match statement:
            case (
                ast.Assign(targets=[target], value=ast.Constant(str(text)))
                | ast.AnnAssign(target=target, value=ast.Constant(str(text)))
            ) if target is place:
                return text
    raise ValueError("must be one plain string at the top level, because the file is not run")


def _check_slots(text: str, slots: tuple[str, ...]) -> None:
    try:
        parts = [part[1:] for part in string.Formatter().parse(text)]
    except ValueError as error:
        raise ValueError(f"is no format string ({error}); write a plain brace twice") from None
    used = {
        name + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
        for name, spec, conversion in parts
        if name is not None
    }
    if unknown := sorted(used - {*slots}):
        raise ValueError(f"has {_braced(*unknown)}, but its slots are {_braced(*slots)}")
    if unused := [slot for slot in slots if slot not in used]:
        raise ValueError(f"never uses {_braced(*unused)}")


def _braced(*names: str) -> str:
    return ", ".join(f"{{{name}}}" for name in names)
