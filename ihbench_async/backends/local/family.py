"""What a family of models has to say about itself."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

import orjson

from ihbench_async.backends.local.machine import check_placement
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import UsageError


class Family:
    """A module in families/ names its subclass `FAMILY`, and imports torch only in methods."""

    name: ClassVar[str]
    id_pattern: ClassVar[str | None] = None
    model_types: ClassVar[tuple[str, ...]] = ()
    can_think: ClassVar[bool] = False
    sample_rate: ClassVar[int] = 16_000
    window_s: ClassVar[int | None] = None  # the longest clip that its encoder takes whole
    needs: ClassVar[tuple[str, ...]] = ()  # modules beyond the `local` extra
    how_to_install: ClassVar[str] = ""

    def __init__(self, config: ModelConfig) -> None:
        """Raises `UsageError` for whatever can be found wrong without loading the model."""
        self.config = config
        check_placement(config)
        if unknown := sorted(config.client_kwargs.keys() - {"thinking"}):
            raise self.refusal(f"client_kwargs takes only `thinking`, not `{unknown[0]}`")
        thinking = config.client_kwargs.get("thinking", False)
        if not isinstance(thinking, bool):
            raise self.refusal("client_kwargs.thinking must be true or false")
        if thinking and not self.can_think:
            raise self.refusal(f"{self.name} has no thinking mode")
        self.thinking = thinking
        if missing := [module for module in self.needs if find_spec(module) is None]:
            raise self.refusal(f"{self.name} needs {missing[0]}; {self.how_to_install}")

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self.config.name}: {problem}")


def model_type(config_name: str, model: str) -> str | None:
    try:
        kind = orjson.loads(_config_file(model).read_bytes()).get("model_type")
    except Exception as error:  # the hub's client raises many kinds, and its HTTP library's too
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"{config_name}: can't read the config.json of {model}, "
            f"which should be a folder or a model on the hub ({reason})"
        ) from error
    return kind if isinstance(kind, str) else None


def _config_file(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model, "config.json")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, "config.json")
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, "config.json"))
