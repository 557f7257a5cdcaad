"""An agent that a Python program hands over: an async function, or a `Backend` of its own."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ihbench_async.backends.base import Backend, Reply, Request
from ihbench_async.config.loading import load_model_config
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import Fatal
from ihbench_async.files.digest import digest

Agent = Callable[[Request], Awaitable[str | Reply]] | type[Backend]


def own_agent_config(agent: Agent, settings: Mapping[str, Any]) -> ModelConfig:
    """The digest of its source is a setting, so that an edited agent doesn't resume an old run."""
    try:
        source = inspect.getsource(agent)
    except (OSError, TypeError):
        source = ""
    name = re.sub(r"\W", "", getattr(agent, "__name__", type(agent).__name__))
    named = {"model": name, **settings, "backend": f"python:{digest(source.encode())}"}
    kind = agent if isinstance(agent, type) else _backend_for(agent)
    config = load_model_config(named)
    config._own_backend = kind
    return config


def _backend_for(function: Callable[[Request], Awaitable[str | Reply]]) -> type[Backend]:
    class Function(Backend):
        _default_top_p = None

        async def reply(self, request: Request) -> Reply:
            if not inspect.isawaitable(pending := function(request)):
                raise Fatal("the agent must be an async function")
            answer = await pending
            if not isinstance(answer, str | Reply):
                raise TypeError(f"the agent returned {type(answer).__name__}, not str or Reply")
            return Reply(answer) if isinstance(answer, str) else answer

    return Function
