"""Qwen3-Omni."""

from ihbench_async.backends.local.omni_model import OmniThinker
from ihbench_async.clients.replies import THINK_TAGS


class Qwen3Omni(OmniThinker):
    name = "Qwen3-Omni"
    id_pattern = r"qwen3[-_]omni"
    model_types = ("qwen3_omni_moe", "qwen3_omni_moe_thinker")
    model_class = "Qwen3OmniMoeThinkerForConditionalGeneration"
    padding = "longest"
    markers = THINK_TAGS  # for the Thinking checkpoint


FAMILY = Qwen3Omni
