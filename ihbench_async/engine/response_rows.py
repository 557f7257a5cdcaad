"""A reply, as the row that stores it."""

from __future__ import annotations

from typing import Any

from ihbench_async.audio.pacer import Pacer, percentile
from ihbench_async.backends.base import Reply
from ihbench_async.limits.gate import Call
from ihbench_async.usage import usage_to_json

_NO_WAIT_S = 0.002


def reply_fields(call: Call[Reply], pacer: Pacer | None, *, first: bool) -> dict[str, Any]:
    """`first` says that this reply was the first to be asked for after the caller's turn."""
    reply = call.result
    silent = reply.ending == "completed" and not reply.text.strip()
    return {
        "response": reply.text.encode(errors="replace").decode(),  # JSON has no lone surrogates
        "ending": "silent" if silent else reply.ending,
        "ending_detail": reply.ending_detail,
        "messages": [vars(message) for message in reply.messages],
        "caller_transcript": reply.caller_transcript,
        "usage": usage_to_json(reply.usage),
        "timing": _timing(call, pacer, first),
        "simulated": reply.simulated,
    }


def _timing(call: Call[Reply], pacer: Pacer | None, first: bool) -> dict[str, float | None]:
    first_token_s = call.result.first_token_s
    reply_s = call.took_s if call.result.last_token_s is None else call.result.last_token_s
    late_s = pacer.late_s if pacer else ()

    def since_speech(seconds: float | None) -> float | None:
        # Our own waiting is not the model's latency.
        waited = call.waited_s > _NO_WAIT_S
        if not pacer or pacer.speech_ended_at is None or seconds is None or waited or not first:
            return None
        return call.requested_at + seconds - pacer.speech_ended_at

    timing = {
        "wait_s": call.waited_s,
        "first_token_s": first_token_s,
        "reply_s": reply_s,
        "call_s": call.took_s,
        "speech_end_to_first_token_s": since_speech(first_token_s),
        "speech_end_to_reply_end_s": since_speech(reply_s),
        "chunk_late_p99_s": percentile(late_s, 0.99),
        "chunk_late_max_s": max(late_s, default=None),
    }
    return {name: None if value is None else round(value, 6) for name, value in timing.items()}
