"""From a live config to its links, with impossible settings refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import cast

from ihbench_async.audio.channel import channel_of
from ihbench_async.audio.playout import FRAMES_PER_SECOND
from ihbench_async.backends.base import Backend
from ihbench_async.backends.link import Link
from ihbench_async.backends.own_agent import with_agent_loaded
from ihbench_async.backends.registry import create_backend, is_built_in, plug_in
from ihbench_async.clients.http import check_network_settings
from ihbench_async.config.live import REALTIME_APIS, CallConfig
from ihbench_async.config.loading import with_key
from ihbench_async.config.settings import DEPLOYED_BOTS, NO_TOKENS
from ihbench_async.errors import UsageError

_LINKS = {
    "gemini-live": "realtime_apis:GeminiLink",
    "openai-realtime": "realtime_apis:OpenAILink",
    "pcm-socket": "pcm_socket:PcmSocketLink",
    "twilio": "twilio:TwilioLink",
    "xai-realtime": "realtime_apis:OpenAILink",
}

# A deployed bot has its own prompt, tools and voice.
_OF_A_MODEL = ("system_prompt", "system_prompt_suffix", "tools", "voice", "turn_detection")
_UNUSED = {
    "twilio": (*_OF_A_MODEL, "sample_rate", "flush_message"),
    "pcm-socket": (*_OF_A_MODEL, "custom_parameters", "extra_body"),
    **dict.fromkeys(REALTIME_APIS, ("sample_rate", "flush_message", "custom_parameters")),
}


@dataclass(frozen=True)
class LiveAgent:
    config: CallConfig
    new_link: Callable[[], Link]
    takes_history: bool
    backend: Backend  # says in which form history goes, and what its tokens come to

    @property
    def bills_tokens(self) -> bool:
        return self.config.backend in REALTIME_APIS


def create_live_agent(config: CallConfig, *, needs_key: bool = True) -> LiveAgent:
    if config.text_only:
        raise UsageError(f"{config.name}: a live call is spoken, so it can't be `text_only`")
    for setting in _UNUSED.get(config.backend, ()):
        if getattr(config, setting):
            raise UsageError(
                f"{config.name}: the {config.backend} backend has no use for `{setting}`"
            )
    if config.price_per_minute is not None and config.prices is None:
        config = config.model_copy(update={"prices": NO_TOKENS})
    if config.backend in REALTIME_APIS:
        return _realtime_agent(config, needs_key)
    channel_of(config)
    config = with_agent_loaded(config)
    kind = _link_class(config)
    config = with_key(config, None) if needs_key else config
    check_network_settings(*config.base_url)
    return LiveAgent(config, partial(kind, config), kind.takes_history, Backend(config))


def _realtime_agent(config: CallConfig, needs_key: bool) -> LiveAgent:
    if config.backend == "xai-realtime" and "history_modality" in config.model_fields_set:
        config = config.model_copy(update={"history_modality": "text"})  # audio would be answered
    live = {"reply_modality": "audio", "session": "sample", "pace": "turn", "transcriber": None}
    backend = create_backend(config.model_copy(update=live), needs_key=needs_key)
    config = cast(CallConfig, backend.config).model_copy(update={"transcriber": config.transcriber})
    kind = resolve_name(f"{__package__}.{_LINKS[config.backend]}")
    return LiveAgent(config, partial(kind, backend, config), True, backend)


def _link_class(config: CallConfig) -> type[Link]:
    name = config.backend
    if name in DEPLOYED_BOTS:
        if not (config.base_url and config.base_url[0].startswith(("http", "ws"))):
            raise UsageError(f"{config.name}: give the bot's ws, wss or http address as `base_url`")
        found = resolve_name(f"{__package__}.{_LINKS[name]}")
    else:
        found = config._own_backend or (None if is_built_in(name) else plug_in(name, _LINKS))
    if not (isinstance(found, type) and issubclass(found, Link)):
        raise UsageError(
            f"{config.name}: the {config._agent.get('agent', name)} backend can't take a live "
            f"call; use one of {', '.join(_LINKS)}, or a subclass of ihbench_async.Link"
        )
    return found


def check_rates(link: Link) -> None:
    for rate in (link.caller_rate, link.agent_rate):
        if not (isinstance(rate, int) and 8000 <= rate <= 48_000) or rate % FRAMES_PER_SECOND:
            raise UsageError(
                f"{type(link).__name__}: a rate must be a multiple of 50 from 8000 to 48000, "
                f"and one is {rate!r}"
            )
