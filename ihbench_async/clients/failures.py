"""Providers' errors and wait hints, translated into what to do next."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ModelRefused,
    NotFound,
    ProviderError,
    Rejected,
    Throttled,
    Transient,
    Unavailable,
    Unusable,
)
from ihbench_async.files.text import parse_json
from ihbench_async.limits.quota import RateLimits
from ihbench_async.usage import Usage

_SECONDS_PER = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)")
_WAIT_IN_MESSAGE = re.compile(
    r"(?:again in|retry in|retry after) ((?:[\d.]+ ?(?:ms|milli|s|m|h))+)"
)

_NO_CREDIT = re.compile(r"insufficient_quota|billing_not_active|credit_balance|spend_limit")
_BAD_KEY = re.compile(r"invalid_api_key|api_key_invalid|api key (not valid|expired|was reported)")
_UNKNOWN_MODEL = re.compile(r"model_not_found|invalid_model|deploymentnotfound")
_BAD_SETTING = re.compile(r"(unknown|unsupported)_(parameter|value)|beta_api_shape_disabled")
_THROTTLE = re.compile(r"rate_limit|slow_down|resource_exhausted|too_many_requests|session_limit")
_DAILY = re.compile(r"per ?day|\([rt]pd\)")
_DOWN = (502, 503, 521, 522, 523, 529)  # the 52x are Cloudflare's and Anthropic's
_OVERLOADED = re.compile(r"overloaded|unavailable")
_OUTAGE = re.compile(
    r"(server|upstream|internal)_error|overloaded|session_expired|timeout|unavailable|task_ongoing"
)


def http_failure(status: int, body: bytes, headers: Mapping[str, str]) -> ProviderError:
    try:
        parsed = parse_json(body)
    except ValueError:
        parsed = body.decode(errors="replace")
    return failure(parsed, status=status, wait_s=_wait_in_headers(headers))


def failure(body: Any, *, status: int | None = None, wait_s: float | None = None) -> ProviderError:
    """From an error in OpenAI's, vLLM's or Google's shape, over HTTP or a socket."""
    error = _innermost(body)
    if status is None and isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code  # gateways and sockets put it in the body
    details = [each for each in _listed(error.get("details")) if isinstance(each, dict)]
    # Go by codes. Gemini's wording speaks of billing for a per-minute limit too.
    labels = [error.get(name) for name in ("code", "type", "status")]
    codes = " ".join(str(code) for code in [*labels, *_google_codes(details)] if code).lower()
    said = " ".join(_words(error).split())
    label = next((each for each in labels if isinstance(each, str) and each), None)
    message = ": ".join(filter(None, [f"HTTP {status}" if status else None, label, said]))
    if isinstance(parameter := error.get("param"), str) and parameter not in message:
        message += f" (about `{parameter}`)"
    message = message or "the provider gave no reason"
    said = said.lower()

    if "json_validate_failed" in codes:  # Groq: the model wrote something else
        return Unusable(message)
    if status == 402 or _NO_CREDIT.search(codes) or "credits are depleted" in said:
        return KeyRefused(f"the account has no credit left; check its billing ({message})")
    if status == 401 or _BAD_KEY.search(f"{codes} {said}"):
        return KeyRefused(f"the API key was refused ({message})")
    if status == 404 or _UNKNOWN_MODEL.search(codes):
        refusal = ModelRefused if _UNKNOWN_MODEL.search(codes) else NotFound
        return refusal(f"unknown model or endpoint; check `model` and `base_url` ({message})")
    if status in (403, 405) or _BAD_SETTING.search(codes):
        return Fatal(f"the provider refuses this model or its settings ({message})")
    wait_s = _first(wait_s, _wait_in_details(details), _wait_in_message(said))
    if status == 429 or _THROTTLE.search(codes):
        if _DAILY.search(f"{codes} {said}"):
            return ModelRefused(f"the daily cap is reached; go on when it resets ({message})")
        if "request too large" in said:
            return Rejected(message, usage=Usage())
        return Throttled(message, wait_s=wait_s)
    if status in (408, 409) or (status or 0) >= 500 or _OUTAGE.search(codes):
        kind = Unavailable if status in _DOWN or _OVERLOADED.search(codes) else Transient
        return kind(message) if wait_s is None else Throttled(message, wait_s=wait_s)
    # A request that is refused is not billed.
    return Rejected(message, usage=Usage()) if status or codes else Transient(message)


def _words(error: Mapping[str, Any]) -> str:
    """FastAPI has `loc` and `msg`. OpenRouter passes the provider's own words on as `raw`."""
    metadata = error.get("metadata")
    passed_on = metadata.get("raw") if isinstance(metadata, Mapping) else None
    place = ".".join(map(str, _listed(error.get("loc"))))
    return ": ".join(
        map(str, filter(None, [place, error.get("message") or error.get("msg"), passed_on]))
    )


def _innermost(body: Any) -> Mapping[str, Any]:
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if not isinstance(body, Mapping):
        return {"message": body}
    nested = body.get("error") or body.get("detail")
    return _innermost(nested) if nested else body


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _google_codes(details: list[dict[str, Any]]) -> list[Any]:
    violations = [each for detail in details for each in _listed(detail.get("violations"))]
    quota_ids = [each.get("quotaId") for each in violations if isinstance(each, dict)]
    return [*(detail.get("reason") for detail in details), *quota_ids]


def _first(*waits: float | None) -> float | None:
    return next((wait for wait in waits if wait is not None), None)


def _duration(text: str) -> float | None:
    """`20ms`, `8.632s` or `1m26.4s`, in seconds."""
    parts = _DURATION_PART.findall(text)
    return sum(float(amount) * _SECONDS_PER[unit] for amount, unit in parts) if parts else None


def _wait_in_message(said: str) -> float | None:
    hint = _WAIT_IN_MESSAGE.search(said)
    return _duration(hint[1]) if hint else None


def _wait_in_details(details: list[dict[str, Any]]) -> float | None:
    return _first(*(_duration(str(detail.get("retryDelay", ""))) for detail in details))


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    hint = headers.get("retry-after", "")
    if (seconds := _number(hint)) is not None:
        return seconds
    try:
        return max(0.0, parsedate_to_datetime(hint).timestamp() - time.time())
    except ValueError:
        return None


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"\d+(\.\d+)?", text) else None


def limits_in_headers(headers: Mapping[str, str]) -> RateLimits:
    return RateLimits(
        requests=_number(headers.get("x-ratelimit-limit-requests")),
        tokens=_number(headers.get("x-ratelimit-limit-tokens")),
    )
