"""An agent that a Python program hands over: an async function, or a `Backend` of its own."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

from ihbench_async.backends.base import Backend, Capabilities
from ihbench_async.clients.replies import Reply, Request, as_reply
from ihbench_async.config.loading import load_model_config
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import Fatal, UsageError
from ihbench_async.files.digest import digest

Agent = Callable[[Request], Awaitable[str | Reply]] | type[Backend]


def own_agent_config(agent: Agent, settings: Mapping[str, Any]) -> ModelConfig:
    """The digest of its source is a setting, so that an edited agent doesn't resume an old run."""
    name = re.sub(r"\W", "", getattr(agent, "__name__", type(agent).__name__))
    if isinstance(agent, type) and not issubclass(agent, Backend):
        raise UsageError(f"{name} is not a subclass of ihbench_async.Backend")
    if not (source := _source(agent)) and "model" not in settings:
        raise UsageError(
            f"one {name} can't be told from another, so a run could resume with the wrong one; "
            'name it, as in {"backend": agent, "model": "v1"}'
        )
    named = {"model": name, **settings, "backend": f"python:{digest(source.encode())}"}
    config = load_model_config(named)
    config._own_backend = agent if isinstance(agent, type) else _backend_for(agent)
    return config


def _source(agent: Agent) -> str:
    if not (inspect.isfunction(agent) or isinstance(agent, type)):
        return ""  # an object's or a partial's state is not in its source
    with suppress(OSError, TypeError):
        return inspect.getsource(agent)
    # Typed at a prompt, it has no file.
    parts = vars(agent).values() if isinstance(agent, type) else [agent]
    return repr([_compiled(each.__code__) for each in parts if inspect.isfunction(each)])


def _compiled(code: CodeType) -> object:
    constants = [
        _compiled(each) if inspect.iscode(each) else each
        for each in code.co_consts
        if not isinstance(each, frozenset)  # its order differs between processes
    ]
    return code.co_code, code.co_names, constants


def _backend_for(function: Callable[[Request], Awaitable[str | Reply]]) -> type[Backend]:
    class Function(Backend):
        _capabilities = Capabilities(default_top_p=None)

        async def reply(self, request: Request) -> Reply:
            if not inspect.isawaitable(pending := function(request)):
                raise Fatal("the agent must be an async function")
            return as_reply(await pending)

    return Function
