"""`ihbench simulate`: the simulated provider on its own."""

import os
import sys
import threading
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from ihbench_async.simulator import Settings


def _in_panel(panel: str, help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel)


def _latency(help: str) -> Any:
    return _in_panel("Latency", help)


def _duplex(help: str, *names: str) -> Any:
    return _in_panel("Duplex agents, for live calls", help, *names)


def _quota(help: str, *names: str) -> Any:
    return _in_panel("Quotas, for each model", help, *names)


def _fault(help: str, *names: str) -> Any:
    return _in_panel("Faults", help, *names)


def simulate(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8765,
    agent: Annotated[
        str,
        typer.Option(
            help="mixed, resumes, restarts, acknowledges, silent, counts, calls-once or "
            "calls-forever. A model named sim-AGENT gets that agent instead."
        ),
    ] = "mixed",
    api_key: Annotated[str | None, typer.Option(help="Accept only this key.")] = None,
    models: Annotated[str | None, typer.Option(help="Accept only these, comma-separated.")] = None,
    context_tokens: Annotated[int, typer.Option(help="The context window.")] = 128_000,
    session_s: Annotated[float, typer.Option(help="Seconds until a socket expires.")] = 3600.0,
    max_audio_clips: Annotated[int | None, typer.Option(help="Clips in one vLLM prompt.")] = None,
    first_token_s: Annotated[float, _latency("Seconds to a reply's first token.")] = 0.0,
    reply_s: Annotated[float, _latency("Seconds to a reply's end.")] = 0.0,
    verdict_s: Annotated[float, _latency("Seconds to a verdict.")] = 0.0,
    turn_complete_s: Annotated[float, _latency("Gemini Live's lag before turnComplete.")] = 0.0,
    pong_s: Annotated[float, _latency("Seconds to answer a ping.")] = 0.0,
    stop_s: Annotated[float, _duplex("Seconds from a cut-in to the agent's silence.")] = 0.4,
    response_gap_s: Annotated[float, _duplex("Seconds from the caller's end to the answer.")] = 1.2,
    turn_s: Annotated[float, _duplex("Seconds that each of the agent's turns lasts.")] = 6.0,
    delivery: Annotated[
        str, _duplex("How audio is sent: burst, realtime or realtime-no-flush.")
    ] = "burst",
    agent_noise_snr_db: Annotated[
        float | None, _duplex("Add noise this many decibels below the agent's speech.")
    ] = None,
    greets: Annotated[bool, _duplex("Speak first, on Twilio and the PCM socket.")] = True,
    transcripts: Annotated[bool, _duplex("Send transcripts, on the vendors' routes.")] = True,
    llm_url: Annotated[
        str | None, _duplex("Send the chat history to this base URL before each answer.")
    ] = None,
    requests_per_minute: Annotated[int | None, _quota("Requests a minute.")] = None,
    tokens_per_minute: Annotated[int | None, _quota("Input and output tokens a minute.")] = None,
    requests_per_day: Annotated[int | None, _quota("Requests until a restart.")] = None,
    max_sockets: Annotated[int | None, _quota("Sockets open at once.")] = None,
    window_s: Annotated[float, _quota("Seconds of quota that one burst may use.")] = 60.0,
    sliding_window: Annotated[
        bool, _quota("Count over a window, not a token bucket.", "--sliding-window")
    ] = False,
    hide_limits: Annotated[
        bool, _quota("Send no rate-limit headers or events.", "--hide-limits")
    ] = False,
    hide_wait_hints: Annotated[
        bool, _quota("Never say how long to wait.", "--hide-wait-hints")
    ] = False,
    fault_rate: Annotated[float, _fault("Share of requests that meet a fault.")] = 0.0,
    faults: Annotated[
        str | None,
        _fault(
            "Comma-separated kinds. By default: throttle, server-error, unavailable, drop-upload, "
            "drop-reply, refused-upgrade, unusable-verdict. An unknown name lists all the others."
        ),
    ] = None,
    seed: Annotated[int, _fault("Seed for the faults.")] = 0,
    quirks: Annotated[
        str | None,
        _fault(
            "Comma-separated habits of real servers, such as no-json-schema or think-tags. "
            "An unknown name lists them all."
        ),
    ] = None,
    out_of_band: Annotated[
        str, _fault("Realtime's out-of-band replies: honoured, kept or kept-quietly.")
    ] = "honoured",
    drops_history_audio: Annotated[
        bool, _fault("Silently lose earlier turns' audio.", "--drops-history-audio")
    ] = False,
    exit_with_stdin: Annotated[bool, typer.Option("--exit-with-stdin", hidden=True)] = False,
) -> None:
    """Serve a simulated provider and judge on 127.0.0.1. Its scores say nothing of any model."""
    flags = dict(locals())  # most are fields of Settings, under the same names
    del flags["port"], flags["exit_with_stdin"]
    try:
        settings = _settings(flags)
    except ValueError as error:
        _fail(str(error))

    import anyio

    try:
        anyio.run(_listen, settings, port, exit_with_stdin)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        _fail(f"can't listen on port {port}: {reason}. Choose another with --port.")
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


def _settings(flags: dict[str, Any]) -> "Settings":
    from ihbench_async.simulator import Fault, Settings

    if flags["models"] is not None:
        flags["models"] = _split(flags["models"])
    if (names := flags.pop("faults")) is not None:
        if unknown := [name for name in _split(names) if name not in list(Fault)]:
            raise ValueError(f"unknown fault {unknown[0]!r}; choose from {', '.join(Fault)}")
        flags["faults"] = [Fault(name) for name in _split(names)]
    flags["quirks"] = _split(flags["quirks"]) if flags["quirks"] else ()
    flags["show_limits"] = not flags.pop("hide_limits")
    flags["wait_hints"] = not flags.pop("hide_wait_hints")
    return Settings(record=False, **flags)


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


async def _listen(settings: "Settings", port: int, exit_with_stdin: bool) -> None:
    import asyncio

    from ihbench_async.cli.process import tuned_for_streaming
    from ihbench_async.simulator import serve

    loop, stopped = asyncio.get_running_loop(), asyncio.Event()

    def wait_for_end_of_stdin() -> None:
        # Unbuffered: a daemon thread that holds sys.stdin's lock aborts the interpreter's exit.
        while os.read(sys.stdin.fileno(), 4096):
            pass
        loop.call_soon_threadsafe(stopped.set)

    async with serve(settings, port=port) as simulator:
        with tuned_for_streaming(paced=True):  # its own pauses would show up as late audio
            print(f"Simulator listening on {simulator.base_url}", flush=True)
            if exit_with_stdin:
                threading.Thread(target=wait_for_end_of_stdin, daemon=True).start()
            await stopped.wait()


def _fail(message: str) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(2)
