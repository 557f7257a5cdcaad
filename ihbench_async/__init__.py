"""A fast, resumable evaluator for what voice agents say after an interruption.

The names below are the public API. Every submodule is private, and may change in any release.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ihbench_async._version import __version__

if TYPE_CHECKING:
    from ihbench_async.analysis.live_scores import LiveSummary
    from ihbench_async.analysis.scores import Summary
    from ihbench_async.audio.clip import Audio, AudioFormat
    from ihbench_async.backends.base import Backend
    from ihbench_async.backends.link import (
        AgentAudio,
        AgentText,
        CallSetup,
        Flush,
        Link,
        LinkEvent,
        Mark,
    )
    from ihbench_async.clients.replies import Reply, Request, Turn
    from ihbench_async.dataset.loading import load_dataset
    from ihbench_async.dataset.model import Dataset, ToolCall
    from ihbench_async.engine.progress import LiveOutcome, Outcome
    from ihbench_async.errors import (
        Fatal,
        IHBenchError,
        KeyRefused,
        ProviderError,
        Rejected,
        Throttled,
        Transient,
        UsageError,
    )
    from ihbench_async.evaluation import call, evaluate
    from ihbench_async.report.summaries import summarize, summarize_calls
    from ihbench_async.usage import Usage

__all__ = [
    "AgentAudio",
    "AgentText",
    "Audio",
    "AudioFormat",
    "Backend",
    "CallSetup",
    "Dataset",
    "Fatal",
    "Flush",
    "IHBenchError",
    "KeyRefused",
    "Link",
    "LinkEvent",
    "LiveOutcome",
    "LiveSummary",
    "Mark",
    "Outcome",
    "ProviderError",
    "Rejected",
    "Reply",
    "Request",
    "Summary",
    "Throttled",
    "ToolCall",
    "Transient",
    "Turn",
    "Usage",
    "UsageError",
    "__version__",
    "call",
    "evaluate",
    "load_dataset",
    "summarize",
    "summarize_calls",
]

# Imported on first use, so that `ihbench --help` doesn't wait for the SDKs. The rest are errors.
_MODULES = {
    "AgentAudio": "backends.link",
    "AgentText": "backends.link",
    "Audio": "audio.clip",
    "AudioFormat": "audio.clip",
    "Backend": "backends.base",
    "CallSetup": "backends.link",
    "Dataset": "dataset.model",
    "Flush": "backends.link",
    "Link": "backends.link",
    "LinkEvent": "backends.link",
    "LiveOutcome": "engine.progress",
    "LiveSummary": "analysis.live_scores",
    "Mark": "backends.link",
    "Outcome": "engine.progress",
    "Reply": "clients.replies",
    "Request": "clients.replies",
    "Summary": "analysis.scores",
    "ToolCall": "dataset.model",
    "Turn": "clients.replies",
    "Usage": "usage",
    "call": "evaluation",
    "evaluate": "evaluation",
    "load_dataset": "dataset.loading",
    "summarize": "report.summaries",
    "summarize_calls": "report.summaries",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)
