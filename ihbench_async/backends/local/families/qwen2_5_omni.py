"""Qwen2.5-Omni."""

from ihbench_async.backends.local.omni_model import OmniThinker


class Qwen25Omni(OmniThinker):
    name = "Qwen2.5-Omni"
    id_pattern = r"qwen2[._]5[-_]omni"
    model_types = ("qwen2_5_omni", "qwen2_5_omni_thinker")
    model_class = "Qwen2_5OmniThinkerForConditionalGeneration"
    padding = "max_length"


FAMILY = Qwen25Omni
