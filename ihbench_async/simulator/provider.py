"""The provider behind every protocol: accounts, quotas, faults, models and their timing."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .agents import agent_for
from .answers import Answer, Ending, Output, compose
from .call_log import VERDICTS, Call, CallLog
from .context import Turn
from .faults import Fault, FaultPlan, Injection
from .quirks import OTHER_MODEL, Quirk
from .quotas import LimitState, Quota, daily_cap, throttle
from .refusals import Cause, Refusal
from .settings import Settings

SHORT_WAIT_S = 0.02

_FIXED_REFUSALS = {
    Fault.NO_CREDIT: (Cause.NO_CREDIT, "The account has no credit left. Check its billing."),
    Fault.BAD_KEY: (Cause.BAD_KEY, "The API key is not valid."),
    Fault.UNAVAILABLE: (Cause.UNAVAILABLE, "The server is overloaded. Try again later."),
}


class Provider:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.call_log = CallLog(record=settings.record)
        self.faults = FaultPlan(settings.fault_rate, settings.faults, settings.seed)
        self.sessions: set[int] = set()  # the Realtime sockets that have been let in
        self.webhook_forms: dict[str, dict[str, str]] = {}  # until their streams start
        self._quotas: dict[str, Quota] = {}

    def has(self, quirk: Quirk) -> bool:
        return quirk in self.settings.quirks

    def answers_as(self, model: str) -> str:
        return OTHER_MODEL if self.has(Quirk.OTHER_MODEL) else model

    def check_key(self, key: str | None) -> None:
        if not key:
            raise Refusal(Cause.BAD_KEY, "The request carries no API key.", code="missing")
        if self.settings.api_key not in (None, key):
            raise Refusal(*_FIXED_REFUSALS[Fault.BAD_KEY])

    def check_model(self, model: str) -> None:
        if not model or (self.settings.models is not None and model not in self.settings.models):
            raise Refusal(Cause.UNKNOWN_MODEL, f"The model '{model}' does not exist.")

    def check_account(self, model: str | None) -> None:
        """Refuse a new socket of an account that a scripted fault has shut."""
        if injection := self.faults.for_account(model):
            self.call_log.counters.faults += 1
            raise Refusal(*_FIXED_REFUSALS[injection.fault])

    def quota(self, model: str) -> Quota:
        if model not in self._quotas:
            self._quotas[model] = Quota(model, self.settings)
        return self._quotas[model]

    def visible_limits(self, model: str) -> list[LimitState]:
        return self.quota(model).states(time.monotonic()) if self.settings.show_limits else []

    def note(self, refusal: Refusal) -> Refusal:
        """Count a refusal that is about to be sent, and withhold its hint if so configured."""
        self.call_log.add_refusal(refusal.message, throttled=refusal.cause is Cause.THROTTLED)
        if not self.settings.wait_hints:
            refusal.wait_s = None
        return refusal

    def held(self, turn: Turn) -> Turn:
        """A turn as it is kept. Under load, samples would fill the memory."""
        return turn if self.settings.keep_audio else turn.without_samples()

    def answer(self, call: Call, output: Output, forced: Fault | None = None) -> Answer:
        """Decide a request's fate at once, so that nothing sent after it can change it."""
        call.context = replace(call.context, turns=tuple(map(self.held, call.turns)))
        if self.settings.drops_history_audio:
            call.context = call.context.without_history_audio()
        self.call_log.add_call(call)
        try:
            answer = self._admit(call, output, forced)
        except Refusal as refusal:
            call.outcome = refusal.cause.value
            raise
        call.input_tokens, call.output_tokens = call.context.tokens, answer.tokens
        call.reply, call.tool_calls = answer.text, answer.tool_calls
        if answer.ending is Ending.BROKEN:
            call.outcome = answer.ending.value
        return answer

    def spoken_turn(self, call: Call, words: str, seconds: float) -> Answer:
        """Charge for a duplex agent's turn. It is paid for in full, even if it is stopped."""
        self.call_log.add_call(call)
        answer = Answer(call, words, Ending.COMPLETED, None, True, 0, audio_s=seconds)
        try:
            self.quota(call.model).charge(call.context.tokens + answer.tokens, call.at)
        except Refusal as refusal:
            call.outcome = refusal.cause.value
            raise
        call.reply, call.input_tokens, call.output_tokens = (
            words,
            call.context.tokens,
            answer.tokens,
        )
        counters = self.call_log.counters
        counters.replies += 1
        counters.input_tokens += call.input_tokens
        counters.output_tokens += call.output_tokens
        return answer

    @contextmanager
    def generating(self, answer: Answer) -> Iterator["Timetable"]:
        """Count an answer as in flight. Leave before sending its last message, or a client
        that keeps to its own cap could seem to exceed it."""
        call = answer.call
        self.call_log.move_in_flight(call, 1)
        try:
            yield Timetable(answer, self.settings)
        finally:
            self.call_log.move_in_flight(call, -1)
        call.outcome = answer.ending.value
        if answer.ending is not Ending.BROKEN:
            counters = self.call_log.counters
            counters.replies += call.kind == "agent"
            counters.verdicts += call.kind in VERDICTS
            counters.input_tokens += call.input_tokens
            counters.output_tokens += call.output_tokens

    def _admit(self, call: Call, output: Output, forced: Fault | None) -> Answer:
        tokens = call.context.tokens
        if tokens > self.settings.context_tokens:
            raise _overflow(tokens, self.settings.context_tokens)
        injection = Injection(forced) if forced else self.faults.for_call(call)
        fault = injection.fault if injection else None
        call.fault = fault
        if injection and (refusal := self._scripted_refusal(injection, call)):
            self.call_log.counters.faults += 1
            raise refusal
        agent = agent_for(call.model, self.settings.agent)
        answer = compose(call, output, agent, self.settings.editor, fault)
        self.quota(call.model).charge(tokens + answer.tokens, call.at)
        self.call_log.counters.faults += fault is not None
        return answer

    def _scripted_refusal(self, injection: Injection, call: Call) -> Refusal | None:
        wait_s = SHORT_WAIT_S if injection.wait_s is None else injection.wait_s
        match injection.fault:
            case Fault.THROTTLE | Fault.THROTTLE_EVENT:
                return throttle(call.model, wait_s)
            case Fault.SLOW_DOWN:
                return throttle(call.model, injection.wait_s, "slow_down")
            case Fault.LOCKOUT:
                self.quota(call.model).locked_until = call.at + wait_s
                return throttle(call.model, wait_s)
            case Fault.DAILY_CAP:
                return daily_cap(1000, injection.wait_s)
            case Fault.CONTEXT_OVERFLOW:
                return _overflow(call.context.tokens, call.context.tokens - 1)
            case fault if fault in _FIXED_REFUSALS:
                return Refusal(*_FIXED_REFUSALS[fault])
        return None


class Timetable:
    """When each part of an answer is due, counted from its request."""

    def __init__(self, answer: Answer, settings: Settings) -> None:
        self._hangs = answer.fault is Fault.HANG
        self._start = answer.call.at
        if answer.call.kind == "agent":
            self._first_s = settings.first_token_s
            self._last_s = max(settings.first_token_s, settings.reply_s)
        else:
            self._first_s = self._last_s = settings.verdict_s

    async def reach(self, share: float) -> None:
        """Wait until this share of the answer is due: 0 is its first token and 1 its end."""
        if self._hangs:
            await hang()
        due = self._start + self._first_s + share * (self._last_s - self._first_s)
        if (delay := due - time.monotonic()) > 0:
            await asyncio.sleep(delay)


async def hang() -> None:
    """Wait until cancelled, which happens when the client goes away."""
    await asyncio.Event().wait()


def _overflow(tokens: int, limit: int) -> Refusal:
    return Refusal(
        Cause.CONTEXT_OVERFLOW,
        f"The input of {tokens} tokens exceeds the maximum context length of {limit} tokens.",
    )
