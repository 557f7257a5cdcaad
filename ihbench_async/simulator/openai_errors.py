"""Refusals and limits in OpenAI's words, for both its HTTP and its Realtime API."""

import math

from .quotas import LimitState
from .refusals import Cause, Json, Refusal

_STATUS_TYPE_CODE = {
    Cause.INVALID: (400, "invalid_request_error", "invalid_value"),
    Cause.BAD_KEY: (401, "invalid_request_error", "invalid_api_key"),
    Cause.UNKNOWN_MODEL: (404, "invalid_request_error", "model_not_found"),
    Cause.CONTEXT_OVERFLOW: (400, "invalid_request_error", "context_length_exceeded"),
    Cause.THROTTLED: (429, None, "rate_limit_exceeded"),
    Cause.DAILY_CAP: (429, None, "rate_limit_exceeded"),
    Cause.NO_CREDIT: (429, "insufficient_quota", "insufficient_quota"),
    Cause.UNAVAILABLE: (503, "server_error", "server_is_overloaded"),
}
SERVER_ERROR = {"type": "server_error", "code": None, "message": "The server had an error."}


def status(refusal: Refusal) -> int:
    return _STATUS_TYPE_CODE[refusal.cause][0]


def error(refusal: Refusal) -> Json:
    _, kind, code = _STATUS_TYPE_CODE[refusal.cause]
    message = refusal.message
    if refusal.wait_s is not None:
        message += f" Please try again in {duration(refusal.wait_s)}."
    return {
        "type": kind or refusal.unit,
        "code": code if refusal.cause is Cause.BAD_KEY else refusal.code or code,
        "message": message,
        "param": refusal.param,
    }


def duration(seconds: float) -> str:
    """Write a wait as 20ms, 8.632s, 1m26.4s or 2h0m0s, never rounding it down."""
    millis = math.ceil(round(seconds * 1000, 6))
    if millis < 1000:
        return f"{millis}ms"
    minutes, millis = divmod(millis, 60_000)
    hours, minutes = divmod(minutes, 60)
    prefix = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{prefix}{millis / 1000:g}s"


def wait_headers(refusal: Refusal) -> dict[str, str]:
    if refusal.wait_s is None:
        return {}
    return {
        "retry-after": str(math.ceil(refusal.wait_s)),
        "retry-after-ms": str(math.ceil(refusal.wait_s * 1000)),
    }


def limit_headers(states: list[LimitState]) -> dict[str, str]:
    headers = {}
    for state in states:
        headers[f"x-ratelimit-limit-{state.unit}"] = str(state.limit)
        headers[f"x-ratelimit-remaining-{state.unit}"] = str(state.remaining)
        headers[f"x-ratelimit-reset-{state.unit}"] = duration(state.reset_s)
    return headers
