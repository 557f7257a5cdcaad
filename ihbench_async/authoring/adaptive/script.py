"""The adaptive caller's part in a call: it answers the agent, and then cuts into the next turn.

Both lines are written and voiced while the agent is quiet. So the cut-in's clip exists before the
turn that it cuts, and nothing of a call's own is at work during its cut-ins.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from ihbench_async.analysis.heard import HeardTurn
from ihbench_async.audio.clip import as_wav, convert, pcm_audio
from ihbench_async.authoring import rules
from ihbench_async.authoring.adaptive.hearing import Hearing
from ihbench_async.authoring.adaptive.voice import Voice
from ihbench_async.authoring.adaptive.writing import LineWriter
from ihbench_async.authoring.story import Intent
from ihbench_async.authoring.writer import Unmendable
from ihbench_async.backends.base import RunServices, running
from ihbench_async.backends.link import AgentFault
from ihbench_async.concurrency import Halted, Notifier, gather
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.live.caller import Caller
from ihbench_async.engine.live.lines import Line
from ihbench_async.engine.live.script import OnCutIn, Script, ScriptParts, Talk
from ihbench_async.errors import Fatal, ProviderError, Rejected
from ihbench_async.limits.boundary import contained, explain
from ihbench_async.limits.limiter import Limiter
from ihbench_async.planning.dials import Dial, cut_point_s
from ihbench_async.planning.plan import Task
from ihbench_async.store.journal import section_of

T = TypeVar("T")


@dataclass(eq=False)
class _Call:
    intent: Intent
    hearing: Hearing
    correctable: list[str] = field(default_factory=list)  # values that the caller has stated
    lost_cut_in: Rejected | None = None
    is_over: bool = False


@dataclass(frozen=True)
class _Said:
    text: str
    line: Line


class AdaptiveScript(Script):
    _background: TaskGroup

    def __init__(self, parts: ScriptParts) -> None:
        caller, stored = parts.checked.caller, parts.checked.stored
        assert caller is not None
        self._parts, self._caller = parts, caller
        self._halt = parts.calls.limiter.halt
        model, speech, limiters = caller.backend.config, caller.speech, parts.limiters
        of_model = limiters.open(
            model, url=caller.backend.base_url, model=model.served_model, slots=model.max_workers
        )
        of_voice = limiters.open(
            speech, url=caller.synthesiser.url, model=speech.model, slots=speech.max_concurrent
        )
        self._writer = LineWriter(
            caller,
            parts.calls.served_by("caller", of_model, stored),
            section_of(stored.journal, "caller"),
        )
        self._voice = Voice(
            caller.synthesiser, parts.calls.served_by("voice", of_voice, stored), parts.make_line
        )
        self._working: list[_Call] = []
        self._work_ended = Notifier()
        self._must_load_transcriber = parts.checked.transcribes_here

    @property
    def payers(self) -> dict[str, PaidCalls]:
        return {"caller": self._writer.calls, "voice": self._voice.calls}

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            try:
                services = RunServices(self._parts.limiters)
                await held.enter_async_context(running(self._caller.backend, services))
                await held.enter_async_context(self._caller.synthesiser.lifespan())
            except Exception as error:  # a user's own backend may raise anything
                self._halt.set(explain(error, self._writer.calls.limiter.secrets))
            async with anyio.create_task_group() as self._background:
                yield

    async def prepare(self, dial: Dial) -> Talk:
        with self._halt.watch():
            # So an outage is waited out with no call open, and a local model upsets no other call.
            await self._work_ended.wait_until(lambda: not any(c.is_over for c in self._working))
        transcriber = self._parts.transcriber
        for calls in (*self.payers.values(), *([transcriber.calls] if transcriber else ())):
            if reason := calls.limiter.halt.reason:
                self._halt.set(reason)
                raise Halted(reason)
        if transcriber and self._must_load_transcriber:  # which takes seconds, and holds the GIL
            self._must_load_transcriber = False
            silence = as_wav(pcm_audio(bytes(8000), rate=8000))
            with self._blaming("transcriber", transcriber.calls.limiter):
                await transcriber.transcribe(convert(silence.data, transcriber.audio_format))
        with self._blaming("model", self._writer.calls.limiter, "brief"):
            intent = await self._writer.brief(dial.conversation, Task(dial.cut_ins[0], dial.epoch))
        return partial(self._talk, dial, intent)

    async def _talk(self, dial: Dial, intent: Intent, caller: Caller, on_cut_in: OnCutIn) -> None:
        phone, depth = caller.phone, 0
        call = _Call(intent, Hearing(phone.recorder.path, self._parts.transcriber))
        try:
            for sample in dial.cut_ins:
                await caller.let_agent_finish()
                phone.save()
                task, since_s = Task(sample, dial.epoch), phone.now_s
                work = partial(self._next_lines, call, task, since_s)
                answer, cut_in = await self._holding_the_line(caller, call, work)
                about: dict[str, Any] = {"text": answer.text, "took_s": phone.now_s - since_s}
                await caller.take_turn(answer.line, about)
                depth += 1
                if cut_in:
                    point_s = cut_point_s(sample.id, dial.epoch)
                    made = await caller.cut_in(cut_in.line, {"text": cut_in.text}, point_s)
                    on_cut_in(Task(replace(sample, depth=depth), dial.epoch), made)
                    depth += 1
        finally:
            call.is_over = True
        if call.lost_cut_in:
            raise call.lost_cut_in

    async def _holding_the_line(
        self, caller: Caller, call: _Call, work: Callable[[], Awaitable[T]]
    ) -> T:
        """The call may end first. A request that is under way then finishes, as it is paid for."""
        results: list[T | ProviderError | Halted] = []

        async def run() -> None:
            try:
                with contained(self._parts.calls.limiter.secrets):
                    results.append(await work())
            except (ProviderError, Halted) as failure:
                results.append(failure)
            finally:
                self._working.remove(call)
                self._work_ended.notify()

        self._working.append(call)
        self._background.start_soon(run)
        phone, longest_s = caller.phone, self._caller.backend.config.timeout_s
        until_s = phone.now_s + longest_s
        with self._halt.watch():
            await phone.until(lambda: results or phone.now_s >= until_s)
        if not results:
            raise AgentFault(
                f"the caller took over {longest_s:g} s to hear the agent and to write and "
                "voice its lines; check its transcriber, model and voice, or raise its `timeout_s`"
            )
        if isinstance(result := results[0], ProviderError | Halted):
            raise result
        return result

    async def _next_lines(
        self, call: _Call, task: Task, now_s: float
    ) -> tuple[_Said, _Said | None]:
        """With no cut-in if the model could not write a sound one."""
        writer, transcriber = self._writer, self._parts.transcriber
        is_correction = task.sample.interruption_type == "correction"
        with self._blaming("transcriber", (transcriber or self._parts).calls.limiter):
            heard = await call.hearing.turns(now_s, task.key)
        _go_on(call)
        with self._blaming("model", writer.calls.limiter, "answer"):
            wants_detail = is_correction and not call.correctable
            answer = await writer.answer(task, call.intent, heard, wants_detail=wants_detail)
        call.correctable += rules.stated_details(answer)
        heard.append(HeardTurn("user", text=answer.text))

        async def voice(text: str) -> _Said:
            _go_on(call)
            with self._blaming("voice", self._voice.calls.limiter):
                return _Said(text, await self._voice.line(text, task))

        async def write_cut_in() -> _Said:
            _go_on(call)
            corrects = call.correctable[-1] if is_correction and call.correctable else None
            with self._blaming("model", writer.calls.limiter, "cut-in"):
                turn = await writer.cut_in(task, call.intent, heard, corrects)
            said = await voice(turn.text)
            call.correctable = [each for each in call.correctable if each != corrects]
            return said

        both: list[Callable[[], Awaitable[_Said]]] = [partial(voice, answer.text), write_cut_in]
        first, second = await gather(both)
        if not isinstance(first, _Said):
            raise first
        if isinstance(second, Halted):
            raise second
        if not isinstance(second, _Said):
            call.lost_cut_in = call.lost_cut_in or Rejected(str(second))
        return first, second if isinstance(second, _Said) else None

    @contextmanager
    def _blaming(self, part: str, limiter: Limiter, wanted: str = "") -> Iterator[None]:
        """Its tries are spent. It is no fault of the agent's, so it must not be retried as one."""
        try:
            with contained(limiter.secrets):
                try:
                    yield
                except Unmendable as fault:
                    raise Rejected(f"it wrote no usable {wanted}: {fault}") from fault
        except (Fatal, Halted) as error:
            self._halt.set(limiter.halt.reason or str(error))
            raise Halted(str(error)) from error
        except ProviderError as error:
            raise Rejected(f"the caller's {part} failed: {error}") from error


def _go_on(call: _Call) -> None:
    if call.is_over:
        raise Halted("the call is over")
