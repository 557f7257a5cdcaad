"""Where a model's weights go, and in what precision."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import Fatal, UsageError, did_you_mean

_DTYPES = ("auto", "bfloat16", "float16", "float32")
_SPREAD = ("auto", "balanced", "balanced_low_0", "sequential")
_DEVICE = re.compile(r"cpu|mps|(cuda|xpu)(:\d+)?")
_SHARE_FOR_WEIGHTS = 0.8


def check_placement(config: ModelConfig) -> None:
    dtype, device = config.torch_dtype or "auto", config.device_map or "auto"
    if dtype not in _DTYPES:
        raise UsageError(f"{config.name}: torch_dtype {dtype!r}; {did_you_mean(dtype, _DTYPES)}")
    if device not in _SPREAD and not _DEVICE.fullmatch(device):
        choices = did_you_mean(device, [*_SPREAD, "cpu", "cuda", "cuda:0", "mps"])
        raise UsageError(f"{config.name}: device_map {device!r}; {choices}")


def own_gpus(visible: int, per_replica: int, variables: Mapping[str, str]) -> list[int]:
    """All of them; or this process's share, where a launcher started several on the machine."""
    rank = variables.get("LOCAL_RANK")
    if rank is None and variables.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        rank = variables.get("SLURM_LOCALID")
    if rank is None:
        return list(range(visible))
    # The remainder covers launchers that show each process only its own devices.
    return sorted({(int(rank) * per_replica + each) % visible for each in range(per_replica)})


def replica_gpus(config: ModelConfig) -> list[int]:
    import torch

    visible = torch.cuda.device_count()
    return own_gpus(visible, config.gpus_per_replica or 1, os.environ) if visible else []


def load_weights(model_class: Any, config: ModelConfig, **source: Any) -> Any:
    _quieten_transformers()
    model, report = model_class.from_pretrained(
        config.model, output_loading_info=True, **_placement(config), **source
    )
    # transformers would fill these with random numbers, and the model would still answer.
    if missing := sorted(report["missing_keys"]):
        raise Fatal(f"the checkpoint lacks {len(missing)} of the weights, such as {missing[0]}")
    return model.eval()


def _placement(config: ModelConfig) -> dict[str, Any]:
    import torch

    device, room = config.device_map or "auto", None
    if device in _SPREAD:
        gpus = replica_gpus(config)
        if len(gpus) > 1:
            # Under torchrun, transformers may take "auto" for a request for tensor parallelism.
            device = "balanced" if device == "auto" else device
            room = {gpu: int(torch.cuda.mem_get_info(gpu)[0] * _SHARE_FOR_WEIGHTS) for gpu in gpus}
        elif gpus:
            device = f"cuda:{gpus[0]}"
        else:
            device = "mps" if torch.backends.mps.is_available() else "cpu"
    dtype = config.torch_dtype or "auto"
    if dtype == "auto" and device == "cpu":
        dtype = "float32"  # most processors emulate the 16-bit types, slowly
    elif dtype == "auto":
        old_gpu = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(False)
        dtype = "float16" if old_gpu else "bfloat16"
    return {"device_map": device, "max_memory": room, "dtype": getattr(torch, dtype)}


def _quieten_transformers() -> None:
    """Its advice and its loading bars would garble the progress display."""
    import transformers

    controls: Any = transformers.logging
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        controls.set_verbosity_error()
        controls.disable_progress_bar()
