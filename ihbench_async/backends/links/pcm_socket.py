"""A socket that carries plain PCM both ways, in binary frames. A text frame may be a flush."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from ihbench_async.backends.link import AgentAudio, AgentFault, CallSetup, Flush, LinkEvent
from ihbench_async.backends.realtime.socket_link import SocketLink
from ihbench_async.clients.http import request_headers
from ihbench_async.config.live import CallConfig
from ihbench_async.files.text import parse_json

_USUAL_FLUSH = {"type": "clear"}
_LIKE_A_FLUSH = re.compile(rb'(^|")(clear|flush|interrupt|barge|stop)\w*("|$)', re.IGNORECASE)
_LIKE_BASE64 = re.compile(rb"[\w+/]{400}")
_FILE_HEADERS = (b"RIFF", b"OggS", b"fLaC", b"ID3\3", b"ID3\4", b"\x1aE\xdf\xa3")

log = logging.getLogger(__name__)


class PcmSocketLink(SocketLink):
    _tells_text_from_binary = True

    def __init__(self, config: CallConfig) -> None:
        super().__init__(config)
        self.config = config
        self.caller_rate = self.agent_rate = config.sample_rate or self.caller_rate
        flush = config.flush_message or _USUAL_FLUSH
        self._flush = _read(flush.encode()) if isinstance(flush, str) else flush

    async def connect(self, setup: CallSetup) -> None:
        config, url = self.config, self.config.base_url[0]
        await self.open(
            url, request_headers(config, url) if config.key else config.extra_headers, url
        )

    def _events_in(self, frame: bytes, *, is_text: bool) -> Sequence[LinkEvent]:
        if not is_text:
            if frame.startswith(_FILE_HEADERS):
                raise AgentFault("the bot sent an audio file; a pcm-socket carries bare samples")
            return [AgentAudio(frame)]
        if _holds(_read(frame), self._flush):
            return [Flush()]
        if _LIKE_BASE64.search(frame):
            raise AgentFault("the bot sent audio as text; a pcm-socket carries binary frames")
        if self.config.flush_message is None and (word := _LIKE_A_FLUSH.search(frame)):
            _warn_of_flush(self.config.name, word[2].decode())
        return []

    def send_audio(self, pcm: bytes) -> bool:
        if self.is_behind:
            return False
        self.send_now(pcm, is_text=False, is_traced=False)
        return True


def _read(text: bytes) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text.decode().strip()


def _holds(message: Any, wanted: Any) -> bool:
    """A flush may carry more fields than the config names, such as an id."""
    if isinstance(wanted, dict) and isinstance(message, dict):
        return all(_holds(message.get(key), value) for key, value in wanted.items())
    return bool(message == wanted)


@cache
def _warn_of_flush(name: str, word: str) -> None:
    log.warning(
        "%s: the bot sent a message with %r in it, which was ignored. If it means that queued "
        "audio is to be dropped, give that message as `flush_message`.",
        name,
        word,
    )
