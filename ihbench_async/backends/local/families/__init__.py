"""A module for each family of audio models, and how a config finds its own."""

from __future__ import annotations

import importlib
import pkgutil
import re
from pathlib import Path

from ihbench_async.backends.local.family import Family, model_type
from ihbench_async.config.settings import ModelConfig


def audio_families() -> list[type[Family]]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    return [importlib.import_module(module.name).FAMILY for module in modules]


def find_family(config: ModelConfig) -> type[Family] | None:
    """By the model's id, or failing that its type. A folder's type is trusted before its name."""
    known = audio_families()
    name = Path(config.model).name
    named = [each for each in known if each.id_pattern and re.search(each.id_pattern, name, re.I)]
    if named and not Path(config.model).is_dir():
        return named[0]
    kind = model_type(config.name, config.model)
    typed = [each for each in known if kind in each.model_types]
    return next(iter(typed + [each for each in named if not each.model_types]), None)
