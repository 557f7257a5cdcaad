"""How often the pooled modality test says that audio is worse, on simulated verdicts.

    python bench/modality_rates.py [--trials 2000]

The verdicts are coin flips in the benchmark's shape, as in gate_rates.py. Some clips may be harder
to hear than to read and others easier, for every model alike, while the true gap stays as stated.
"""

from __future__ import annotations

import argparse

import numpy as np
from gate_rates import CONVERSATION, SAMPLES, WITHIN_CONVERSATION, chances, epoch_correlation

from ihbench_async.analysis.modality import ALPHA, pooled_gap
from ihbench_async.analysis.paper import EPOCHS

SWAY = 0.2  # audio takes this share of the way from a sample's chance to 0, or to 1
SHARED_BY = {
    "nothing": None,
    "each sample": np.arange(len(SAMPLES)),
    "each conversation": CONVERSATION,
}


def alarms(trials: int, models: int, shared_by: str, gap: float = 0) -> tuple[float, float]:
    """The share of trials in which each test finds audio worse: the paper's, and the clustered."""
    rng, found = np.random.default_rng(0), np.zeros(2)
    alike, units = epoch_correlation("tf_win_rate"), SHARED_BY[shared_by]
    for _ in range(trials):
        ends = None if units is None else rng.integers(2, size=units.max() + 1)[units]
        differences = []
        for _ in range(models):
            text = chances(rng, 0.5, alike, WITHIN_CONVERSATION)
            audio = (text if ends is None else text + SWAY * (ends - text)) * (1 - gap / 0.5)
            change = (rng.binomial(EPOCHS, audio) - rng.binomial(EPOCHS, text)) / EPOCHS
            differences.append(dict(zip(SAMPLES, change.tolist(), strict=True)))
        pooled = pooled_gap(differences)
        found += [test.p_audio_worse < ALPHA for test in (pooled, pooled.clustered)]
    return tuple(found / trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    for gap, models in ((0, 1), (0, 8), (0.05, 8)):
        for shared_by in SHARED_BY:
            plain, clustered = alarms(trials, models, shared_by, gap)
            print(
                f"true gap {gap}, {models} models, an effect of audio shared by {shared_by}: "
                f"the paper's test {plain:.1%}, clustered {clustered:.1%}"
            )


if __name__ == "__main__":
    main()
