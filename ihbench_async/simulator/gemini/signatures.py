"""Thought signatures: from Gemini 3 on, a call must come back with the one that it left with."""

import base64
import hashlib
import re

from ..call_log import Call
from ..refusals import invalid
from ..tools import ToolCall

_SIGNS = re.compile(r"gemini-([3-9]|\d\d)\b")
# Google documents these for calls that its model never made.
_STAND_INS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


def signs(model: str) -> bool:
    return bool(_SIGNS.match(model))


def signature(call: ToolCall) -> str:
    # The first bytes are spelt differently in base64's two alphabets, and aren't UTF-8.
    return _encoded(b"\xfb\xff\xfe" + hashlib.blake2b(call.name.encode(), digest_size=21).digest())


def check(call: Call) -> None:
    """Only the calls since the caller last spoke are checked, and of parallel ones the first."""
    for turn in reversed(call.turns if signs(call.model) else ()):
        if turn.role == "user":
            return
        if turn.tool_calls:
            _check_call(turn.tool_calls[0])


def _check_call(call: ToolCall) -> None:
    if not call.signature:
        raise invalid(f"The function call '{call.name}' is missing its thought_signature.")
    known = (signature(call), *(_encoded(each.encode()) for each in _STAND_INS))
    standard = call.signature.replace("-", "+").replace("_", "/")
    if call.signature not in _STAND_INS and standard.rstrip("=") not in [
        k.rstrip("=") for k in known
    ]:
        raise invalid(f"The thought_signature of the function call '{call.name}' is corrupted.")


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
