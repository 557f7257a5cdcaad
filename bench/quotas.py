"""How much of an enforced quota is used, and how many requests are refused."""

import math
import subprocess
import time

from bench.harness import fresh_folder, our_command, simulator, target

SETTLE_S, MEASURE_S = 5, 30
REQUESTS, TOKENS = 1200, 1_200_000
# A burst of two seconds' worth, so that a short run can't live off a minute's.
SHORT_BURST = {"window_s": 2, "reply_s": 0.3}
HIDDEN = {"hide_limits": True}
CASES = [
    ("requests, stated", {"requests_per_minute": REQUESTS}, {}, True),
    ("tokens, stated", {"tokens_per_minute": TOKENS}, {}, True),
    ("requests, learnt from events", {"requests_per_minute": REQUESTS}, {}, False),
    ("tokens, learnt from events", {"tokens_per_minute": TOKENS}, {}, False),
    ("requests, hidden", {"requests_per_minute": REQUESTS}, HIDDEN, False),
    ("tokens, hidden", {"tokens_per_minute": TOKENS}, HIDDEN, False),
    (
        "requests, hidden, no hints",
        {"requests_per_minute": REQUESTS},
        {"hide_wait_hints": True, **HIDDEN},
        False,
    ),
]


def one_case(name: str, quota: dict, flags: dict, stated: bool) -> bool:
    [(kind, limit)] = quota.items()
    with simulator(**SHORT_BURST, **quota, **flags) as server:
        epochs = math.ceil(2 * REQUESTS * (SETTLE_S + MEASURE_S) / 60 / 36)
        model = {"max_workers": 32, "session": "sample", **(quota if stated else {})}
        command = our_command(server, "sample", fresh_folder("quota"), epochs=epochs, **model)
        with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
            while not server.stats()["requests"] and process.poll() is None:
                time.sleep(0.05)
            time.sleep(SETTLE_S)  # the opening burst is not counted as sustained use
            before, started = server.stats(), time.monotonic()
            time.sleep(MEASURE_S)
            after, minutes = server.stats(), (time.monotonic() - started) / 60
            assert process.poll() is None, "the run ended early"
            process.kill()
    counters = ["replies"] if kind.startswith("requests") else ["input_tokens", "output_tokens"]
    used = sum(after[counter] - before[counter] for counter in counters) / (limit * minutes)
    refused = after["throttled"] / after["requests"]  # from the very start
    least, most = (0.95, 0.01) if stated else (0.85, 0.15)
    figure = f"{used:.1%} used, {refused:.1%} refused"
    return target(f"{name} ({least:.0%}, {most:.0%})", figure, used >= least and refused < most)


def quotas() -> list[bool]:
    """32 realtime workers against a token bucket, for 30 s each."""
    return [one_case(*case) for case in CASES]
