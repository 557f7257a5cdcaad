"""On a virtual clock."""

import random
from contextlib import suppress
from dataclasses import dataclass

import anyio
import pytest

from ihbench_async import Fatal, KeyRefused, Rejected, Throttled, Transient, Usage
from ihbench_async.concurrency import Halted
from ihbench_async.config.loading import load_judge_config
from ihbench_async.errors import ModelRefused
from ihbench_async.limits.limiter import Limiters
from ihbench_async.limits.outage import Work
from ihbench_async.limits.quota import RateLimits
from tests.virtual_time import run_virtual

now = anyio.current_time


@dataclass
class Answer:
    usage: Usage | None = None
    limits: RateLimits | None = None


def open_limiter(limiters=None, slots=50, model="m", url="http://127.0.0.1:1", **keys):
    config = load_judge_config({"api_key": "key", **keys})
    return (limiters or Limiters()).open(config, url=url, model=model, slots=slots)


async def call(limiter, request, tokens=0):
    estimate = Usage(input_tokens=tokens)
    return await limiter.retrying(lambda: limiter.call(estimate, request), Work("reply", "s", "c"))


async def keep_calling(limiter, request, *, workers, seconds, tokens=0):
    async def work():
        while True:
            await call(limiter, request, tokens)

    with anyio.move_on_after(seconds):
        async with anyio.create_task_group() as tasks:
            for _ in range(workers):
                tasks.start_soon(work)


class Log(list):
    """A request that notes when it was made."""

    def __init__(self, answer=None, takes_s=0.01):
        self.answer, self.takes_s = answer or Answer(), takes_s

    async def __call__(self):
        self.append(now())
        await anyio.sleep(self.takes_s)
        return self.answer


def sent_in_a_minute(log, tokens=0, **keys):
    async def scenario():
        await keep_calling(open_limiter(**keys), log, workers=20, seconds=60, tokens=tokens)

    run_virtual(scenario)
    return len(log)


def test_the_first_minute_has_no_double_burst():
    assert 0.95 * 600 <= sent_in_a_minute(Log(), requests_per_minute=600) <= 600


@pytest.mark.parametrize("estimate", [250, 1000, 4000])
def test_token_estimates_are_corrected_from_reported_usage(estimate):
    log = Log(Answer(Usage(input_tokens=1000)))
    assert 0.95 * 300 <= sent_in_a_minute(log, estimate, tokens_per_minute=300_000) <= 301


def test_a_quota_that_is_not_stated_is_learnt():
    log = Log(Answer(limits=RateLimits(requests=600)))
    assert 0.95 * 600 <= sent_in_a_minute(log) <= 600 + 20  # 20 went before the first answer


def test_a_reported_limit_does_not_raise_a_stated_one():
    log = Log(Answer(limits=RateLimits(requests=6000)))
    assert sent_in_a_minute(log, requests_per_minute=60) <= 60


def test_a_request_larger_than_the_quota_goes_in_its_turn_among_small_ones():
    large = Log()

    async def scenario():
        limiter = open_limiter(tokens_per_minute=6000)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                lambda: keep_calling(limiter, Log(), workers=10, seconds=30, tokens=10)
            )
            await anyio.sleep(5)
            await call(limiter, large, 9000)

    run_virtual(scenario)
    assert large[0] < 5 + 1.1  # the ten ahead of it take a second


def test_one_quota_serves_every_run_on_the_same_endpoint_key_and_model():
    same, other = Log(), Log()

    async def scenario():
        async with anyio.create_task_group() as tasks:
            for model, log in [("m", same), ("m", same), ("n", other)]:
                limiter = open_limiter(model=model, requests_per_minute=60)
                tasks.start_soon(lambda g=limiter, r=log: keep_calling(g, r, workers=2, seconds=60))

    run_virtual(scenario)
    assert len(same) == len(other) == 60


def failing(*errors, log=None):
    errors = list(errors)

    async def request():
        if log is not None:
            log.append(now())
        await anyio.sleep(0.01)
        if errors:
            raise errors.pop(0)
        return Answer()

    return request


def test_a_wait_hint_pauses_everyone_on_the_quota_with_a_margin():
    others = Log()

    async def scenario():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call, open_limiter(), failing(Throttled("wait", wait_s=53)))
            await anyio.sleep(1)
            await call(open_limiter(), others)

    run_virtual(scenario)
    assert 53.9 < others[0] < 55


def test_throttles_with_no_hint_outlast_a_minute_before_giving_up():
    tries = []

    async def scenario():
        with pytest.raises(Throttled):
            await call(open_limiter(), failing(*[Throttled("no")] * 99, log=tries))

    run_virtual(scenario)
    assert len(tries) == 6
    assert tries[-1] > 60


def test_a_throttle_is_not_charged_while_others_get_through():
    async def scenario():
        limiter = open_limiter(max_attempts=2)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: keep_calling(limiter, Log(), workers=3, seconds=60))
            return await call(limiter, failing(*[Throttled("wait", wait_s=0.5)] * 10))

    assert run_virtual(scenario) == Answer()


def test_back_off_grows_has_jitter_and_ends_in_the_last_failure():
    tries = []

    async def scenario():
        with pytest.raises(Transient, match="5"):
            await call(open_limiter(), failing(*(Transient(str(n)) for n in range(9)), log=tries))

    run_virtual(scenario)
    shares = [(tries[n + 1] - tries[n] - 0.01) / (0.5 * 2**n) for n in range(5)]
    assert all(0.499 < share < 1.001 for share in shares)
    assert len({round(share, 4) for share in shares}) > 1


@pytest.mark.parametrize("error", [Rejected("too long"), Fatal("no model"), KeyError("bug")])
def test_what_a_retry_cannot_mend_is_tried_once(error):
    tries = []

    async def scenario():
        with pytest.raises((Rejected, Fatal)):
            await call(open_limiter(), failing(error, log=tries))

    run_virtual(scenario)
    assert len(tries) == 1


def test_cancellation_is_not_retried():
    log = Log(takes_s=10)

    async def scenario():
        with anyio.move_on_after(1):
            await call(open_limiter(), log)
        return now()

    assert (round(run_virtual(scenario)), len(log)) == (1, 1)


@pytest.mark.parametrize(
    ("error", "stopped"),
    [
        (Fatal("bad setting"), [True, False, False, False]),
        (ModelRefused("daily cap"), [True, True, False, False]),
        (Throttled("come back tomorrow", wait_s=86_400), [True, True, False, False]),
        (KeyRefused("no credit"), [True, True, True, False]),
    ],
)
def test_a_fatal_error_stops_its_own_scope(error, stopped):
    async def scenario():
        limiters = Limiters()
        opened = [
            open_limiter(limiters),
            open_limiter(limiters),
            open_limiter(limiters, model="n"),
            open_limiter(limiters, api_key="other"),
        ]
        with suppress(Fatal, Halted):
            await call(opened[0], failing(error))
        return [limiter.halt.reason is not None for limiter in opened]

    assert run_virtual(scenario) == stopped


def test_a_halt_lets_the_call_in_flight_finish_and_starts_no_other():
    log, ends = Log(takes_s=5), []

    async def ask(limiter):
        try:
            await call(limiter, log)
        except Halted:
            ends.append(("halted", round(now())))
        else:
            ends.append(("answered", round(now())))

    async def scenario():
        limiter = open_limiter(slots=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, limiter)
            tasks.start_soon(ask, limiter)
            await anyio.sleep(1)
            limiter.halt.set("stop")

    run_virtual(scenario)
    assert ends == [("halted", 1), ("answered", 5)]


class Bucket:
    """A provider that enforces a rate and says nothing of it."""

    def __init__(self, per_second, hints, takes_s):
        self.rate, self.hints, self.takes_s = per_second, hints, takes_s
        self.level, self.checked = 5 * per_second, 0
        self.answered = self.refused = 0

    async def __call__(self):
        self.level = min(5 * self.rate, self.level + (now() - self.checked) * self.rate)
        self.checked = now()
        if self.level < 1:
            self.refused += 1
            await anyio.sleep(0.02)
            raise Throttled("no", wait_s=(1 - self.level) / self.rate if self.hints else None)
        self.level -= 1
        self.answered += 1
        await anyio.sleep(self.takes_s)
        return Answer()


@pytest.mark.parametrize("hints", [True, False])
@pytest.mark.parametrize(("per_second", "takes_s"), [(1, 0.1), (1, 5), (10, 0.05), (10, 2)])
def test_concurrency_adapts_to_a_hidden_quota(per_second, takes_s, hints):
    random.seed(0)
    provider, seconds = Bucket(per_second, hints, takes_s), 1000 / per_second
    run_virtual(lambda: keep_calling(open_limiter(), provider, workers=40, seconds=seconds))
    assert provider.answered >= 0.85 * 1000
    assert provider.refused < 0.15 * (provider.answered + provider.refused)


def test_an_endpoint_that_always_fails_stops_the_run():
    async def scenario():
        limiter, given_up = open_limiter(), 0
        while limiter.halt.reason is None:
            with pytest.raises(Transient):
                await call(limiter, failing(*[Transient("503")] * 9))
            given_up += 1
        return given_up

    assert run_virtual(scenario) == 12
