"""Live calls, in real time: how right the timings are, and how many calls one process holds."""

import json
import subprocess
import time
from pathlib import Path

from bench.harness import IHBENCH, Server, fresh_folder, measure, note, simulator, target
from ihbench_async.audio.pacing import percentile

STOP_S, GAP_S = 0.43, 1.37  # neither is a whole number of frames
LINKS = ("twilio", "pcm-socket", "openai-realtime", "xai-realtime", "gemini-live")


def call_command(server: Server, folder: Path, workers: dict[str, int], epochs: int) -> list:
    socket = server.root.replace("http", "ws")
    vendor = {"model": "sim-skittish", "api_key": "none"}
    places = {
        "twilio": {"base_url": f"{socket}/twilio/skittish"},
        "pcm-socket": {"base_url": f"{socket}/pcm/skittish"},
        "openai-realtime": {"base_url": server.base_url, **vendor},
        "xai-realtime": {"base_url": f"{server.root}/xai/v1", **vendor},
        "gemini-live": {"base_url": server.root, **vendor},
    }
    command = [*IHBENCH, "call", "--dataset", "sample", "--output-dir", folder, "--epochs", epochs]
    for link, count in workers.items():
        settings = {"backend": link, "max_workers": count, **places[link]}
        (folder / f"{link}.yaml").write_text(json.dumps(settings))
        command += ["--config", folder / f"{link}.yaml"]
    return command


def cut_ins(folder: Path, link: str) -> list[dict]:
    path = folder / "calls" / f"{link}.jsonl"
    return [*map(json.loads, path.read_text().split("\n")[:-1])] if path.exists() else []


def errors_ms(rows: list[dict]) -> list[float]:
    """At p99, for each timing. One that is absent counts as infinitely wrong."""
    return [
        1000 * percentile([abs((row[name] or float("inf")) - truth) for row in rows], 0.99)
        for name, truth in (("stop_s", STOP_S), ("response_gap_s", GAP_S))
    ]


def live_accuracy() -> list[bool]:
    """The sample's 36 cut-ins twice on each link, against an agent whose delays are set."""
    conditions = {
        "in a burst": ({"delivery": "burst"}, 40),
        "in real time": ({"delivery": "realtime"}, 40),
        "with noise at 15 dB": ({"delivery": "realtime", "agent_noise_snr_db": 15}, 100),
    }
    met = []
    for condition, (flags, limit_ms) in conditions.items():
        folder = fresh_folder(f"live-{condition.split()[-1]}")
        with simulator(stop_s=STOP_S, response_gap_s=GAP_S, **flags) as server:
            note(
                f"{condition}: {measure(call_command(server, folder, dict.fromkeys(LINKS, 12), 2))}"
            )
        for link in LINKS:
            rows = [row for row in cut_ins(folder, link) if row["reaction"] != "missed"]
            stop, gap = errors_ms(rows)
            figure = f"stop {stop:.0f} ms, gap {gap:.0f} ms, over {len(rows)} cut-ins"
            met += [target(f"{link} within {limit_ms} ms", figure, max(stop, gap) <= limit_ms)]
    return met


def resident_mb(pid: int) -> float:
    """Of the process and its child, which finds the speech."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    processes = [[*map(int, line.split())] for line in table.splitlines()]
    return sum(kb for *ids, kb in processes if pid in ids) * 1024 / 1e6


def live_100() -> list[bool]:
    """100 Twilio calls at once, with audio in real time both ways, until some 360 have ended."""
    folder, samples = fresh_folder("live-100"), []
    with simulator(stop_s=STOP_S, response_gap_s=GAP_S, delivery="realtime") as server:
        command = map(str, call_command(server, folder, {"twilio": 100}, 36))
        with (
            (folder / "output").open("w") as output,
            subprocess.Popen([*command], stdout=output, stderr=output) as process,
        ):
            while process.poll() is None:
                timed = len({row["recording"] for row in cut_ins(folder, "twilio")})
                placed = len([*folder.glob("calls/twilio.audio/*.wav")])
                samples.append((timed, placed, resident_mb(process.pid)))
                time.sleep(10)
        peak = server.stats()["peak_sockets"]
    output, rows = (folder / "output").read_text(), cut_ins(folder, "twilio")
    late_ms = float(output.split("Our clock was ")[1].split()[0])
    calls = samples[-1][1]
    # Once every slot has been used again, and just before the calls run out.
    early = next(each for each in samples if each[0] >= 100)
    late = next(each for each in samples if each[1] == calls)
    note(f"{calls} calls, {len(rows)} cut-ins, {peak} sockets at once")
    note("errors at p99: stop {:.0f} ms, gap {:.0f} ms".format(*errors_ms(rows)))
    note(f"at most {max(placed - timed for timed, placed, _ in samples)} calls open or untimed")
    memory = f"{early[2]:.0f} MB after {early[0]} calls, {late[2]:.0f} MB after {late[0]}"
    return [
        target("every cut-in is timed", f"exit {process.returncode}", process.returncode == 0),
        target("our clock under 10 ms late at p99", f"{late_ms} ms", late_ms < 10),
        target("memory within 5% of flat", memory, late[2] < 1.05 * early[2]),
    ]
