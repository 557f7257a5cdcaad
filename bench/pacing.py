"""How punctually paced audio goes out and arrives."""

import json

from bench.harness import (
    fresh_folder,
    measure,
    note,
    our_command,
    shape,
    simulator,
    target,
    warm_cache,
)


def paced(name: str, dataset, streams: int, chunk_ms: int, *, epochs: int, session: str):
    folder = fresh_folder(name)
    model = {"pace": "turn", "session": session, "chunk_ms": chunk_ms, "max_workers": streams}
    with simulator(first_token_s=0.3, reply_s=1, verdict_s=2) as server:
        judge = {"max_concurrent": max(40, streams)}
        measured = measure(
            our_command(server, dataset, folder, epochs=epochs, judge=judge, **model)
        )
        stats = server.stats()
    arrived, sent_p99 = stats["streams"], sent_lateness_ms(measured.output)
    note(f"{measured}; {stats['peak_sockets']} sockets at once, {arrived['chunks']:,} chunks")
    note(f"{arrived['audio_s'] / measured.wall_s:.0f} streams playing, on average over the run")
    note(f"{stats['bytes_received'] / 1e9:.1f} GB uploaded, {stats['verdicts']} verdicts")
    note(f"lateness at the server, in ms: {json.dumps(arrived['lateness_ms'])}")
    at_server = arrived["lateness_ms"]["p99"]
    server_limit = 5 if session == "conversation" else 10
    return [
        target("1.0x within 2%", f"{arrived['rate']:.4f}x", abs(arrived["rate"] - 1) < 0.02),
        target("p99 under 5 ms as sent", f"{sent_p99:.1f} ms", sent_p99 < 5),
        target(
            f"under {server_limit} ms at the server", f"{at_server} ms", at_server < server_limit
        ),
    ]


def sent_lateness_ms(output: str) -> float:
    """A run ends by saying this, over all of its chunks."""
    return float(output.split("chunks late by ")[1].split()[0])


def pacing() -> list[bool]:
    """The bundled sample with default settings, and judging."""
    return paced("pacing", "sample", 8, 20, epochs=3, session="conversation")


def streams_200() -> list[bool]:
    """200 streams of 20 ms chunks, a socket and a history upload for each reply, and judging."""
    warm_cache(shape())
    return paced("streams", shape(), 200, 20, epochs=3, session="sample")


def streams_500() -> list[bool]:
    """500 streams of 20 ms chunks, likewise. Turns last 60 s, so that all play at once."""
    warm_cache(shape("long"))
    return paced("streams", shape("long"), 500, 20, epochs=22, session="sample")


def streams_1000() -> list[bool]:
    """1,000 streams of 100 ms chunks, likewise. Turns last 60 s, so that all play at once."""
    warm_cache(shape("long"))
    return paced("streams", shape("long"), 1000, 100, epochs=44, session="sample")


def sockets_1000() -> list[bool]:
    """1,000 workers on the real shape, whose uploads keep most of them from playing at once."""
    warm_cache(shape())
    return paced("streams", shape(), 1000, 100, epochs=5, session="sample")
