import json
import time
from email.utils import formatdate

import httpx2
import pytest

from ihbench_async import Fatal, KeyRefused, Rejected, Throttled, Transient
from ihbench_async.clients.chat import chat_reply
from ihbench_async.clients.failures import http_failure
from ihbench_async.config.loading import load_judge_config
from ihbench_async.errors import ModelRefused, Unavailable


def failure(status, headers=None, /, **error):
    return http_failure(status, json.dumps({"error": error}).encode(), headers or {})


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "rate_limit_exceeded"}, Throttled),
        (429, {"code": "slow_down"}, Throttled),
        (
            400,
            {"code": "inference_rate_limit_exceeded", "type": "invalid_request_error"},
            Throttled,
        ),
        (
            429,
            {"status": "RESOURCE_EXHAUSTED", "message": "check your plan and billing"},
            Throttled,
        ),
        (429, {"message": "Request too large for m on tokens per min"}, Rejected),
        (429, {"message": "limit reached on requests per day (RPD)"}, ModelRefused),
        (429, {"type": "insufficient_quota"}, KeyRefused),
        (429, {"code": "project_spend_limit_exceeded"}, KeyRefused),
        (429, {"code": "billing_not_active"}, KeyRefused),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, KeyRefused),
        (400, {"code": "unsupported_parameter"}, Fatal),
        (400, {"code": "context_length_exceeded"}, Rejected),
        (413, {}, Rejected),
        (408, {}, Transient),
        (503, {"code": "server_is_overloaded"}, Unavailable),
    ],
)
def test_each_error_says_what_to_do_next(status, error, kind):
    assert type(failure(status, **error)) is kind


@pytest.mark.parametrize(
    ("headers", "error", "wait_s"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, {}, 0.25),
        ({"retry-after": "7"}, {"message": "try again in 1s"}, 7),
        ({}, {"message": "Please try again in 20ms."}, 0.02),
        ({}, {"message": "Please try again in 1m26.4s. Visit"}, 86.4),
        ({}, {"message": "Please retry after 6 seconds."}, 6),
        ({}, {"message": "Please retry after 500 milliseconds."}, 0.5),
        ({}, {"details": [{}, {"retryDelay": "53s"}]}, 53),
        ({"retry-after": "soon"}, {}, None),
    ],
)
def test_wait_hints_are_read_wherever_they_are(headers, error, wait_s):
    assert failure(429, headers, **error).wait_s == pytest.approx(wait_s)


def test_a_wait_hint_may_be_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000)
    assert failure(503, {"retry-after": formatdate(1030, usegmt=True)}).wait_s == 30


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Welcome to the proxy</html>",
        b'{"choices": []}',
        b'{"error": {"code": 502, "message": "bad gateway"}}',
        b'{"error": {"message": "the upstream died"}}',
        b'{"choices": [{"message": {"content": "Half a"}, "finish_reason": "abort"}]}',
    ],
)
def test_status_200_without_a_finished_completion_is_not_an_answer(body):
    with pytest.raises(Transient):
        chat_reply(httpx2.Response(200, content=body), load_judge_config({}))
