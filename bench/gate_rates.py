"""How often the intervals cover the truth, and what the gate decides, on simulated verdicts.

    python bench/gate_rates.py [--trials 2000]

The verdicts are coin flips in the benchmark's shape: 428 samples in 45 conversations. Each sample
has its own chance of success. How alike its epochs are is worked out from the paper's intervals.
"""

from __future__ import annotations

import argparse
from collections import Counter
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ihbench_async.analysis import paper
from ihbench_async.analysis.comparison import decide, difference
from ihbench_async.analysis.estimates import estimate

SAMPLES = [(sample_id.rpartition("_")[0], sample_id) for sample_id in sorted(paper.sample_depths())]
CONVERSATION = np.unique([conversation for conversation, _ in SAMPLES], return_inverse=True)[1]
RATES = {"tf_win_rate": 0.5, "rq_pass_rate": 0.62}  # TF at its noisiest; RQ at the paper's median
WITHIN_CONVERSATION = 0.05  # correlation between its samples: assumed, as the paper gives none
MARGIN = 0.05


class Row(NamedTuple):
    conversation_id: str
    sample_id: str
    epoch: int
    score: float


def epoch_correlation(metric: str) -> float:
    """Between two verdicts on one sample. It is what widens the paper's three-epoch intervals."""
    found = []
    for row in paper.paper_rows():
        score = getattr(row, metric)
        if score.low is not None:
            variance = len(SAMPLES) * ((score.high - score.value) / 1.96) ** 2
            inflation = paper.EPOCHS * variance / (score.value * (1 - score.value))
            found.append((inflation - 1) / (paper.EPOCHS - 1))
    return median(found)


def scattered(rng: np.random.Generator, means: NDArray[Any], correlation: float) -> NDArray[Any]:
    if not correlation:
        return means
    size = 1 / correlation - 1
    return rng.beta(means * size, (1 - means) * size)


def chances(rng: np.random.Generator, rate: float, alike: float, clustered: float) -> NDArray[Any]:
    of_calls = scattered(rng, np.full(CONVERSATION.max() + 1, rate), clustered)
    return scattered(rng, of_calls[CONVERSATION], (alike - clustered) / (1 - clustered))


def gate_rates(
    trials: int,
    epochs: int,
    *,
    tf_drop: float = 0,
    independent: bool = False,
    conversations: int = 45,
) -> dict[str, float]:
    """The share of each decision, and of TF intervals that cover the true change."""
    rng, outcomes = np.random.default_rng(0), Counter[str]()
    alike = {metric: 0 if independent else epoch_correlation(metric) for metric in RATES}
    used = np.flatnonzero(conversations > CONVERSATION)
    for _ in range(trials):
        found = []
        for (metric, rate), drop in zip(RATES.items(), (tf_drop, 0), strict=True):
            base = chances(rng, rate, alike[metric], 0 if independent else WITHIN_CONVERSATION)
            sides = (rng.binomial(epochs, p) / epochs for p in (base, base * (1 - drop / rate)))
            found.append(difference(*({SAMPLES[i]: float(s[i]) for i in used} for s in sides)))
        outcomes[decide(found, MARGIN)] += 1
        if not found[0].no_interval:
            outcomes["covered"] += found[0].low <= -tf_drop <= found[0].high
            outcomes["detectable"] += found[0].detectable or 0
    names = ("passed", "inconclusive", "regressed", "covered", "detectable")
    return {name: outcomes[name] / trials for name in names}


def coverage(trials: int, kind: str, clustered: float) -> float:
    """`epoch_t` speaks of these very samples, and the other two of samples like them."""
    rng, covered = np.random.default_rng(0), 0
    rate, alike = RATES["tf_win_rate"], epoch_correlation("tf_win_rate")
    for _ in range(trials):
        chance = chances(rng, rate, alike, clustered)
        rows = [
            Row(*sample, epoch, score)
            for epoch in range(paper.EPOCHS)
            for sample, score in zip(SAMPLES, rng.binomial(1, chance).tolist(), strict=True)
        ]
        found = estimate(rows, attrgetter("score"), kind)
        covered += found.low <= (chance.mean() if kind == "epoch_t" else rate) <= found.high
    return covered / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("Correlation between epochs:", {m: round(epoch_correlation(m), 2) for m in RATES})
    for kind in ("bootstrap", "cluster", "epoch_t"):
        apart, together = (coverage(trials, kind, each) for each in (0, WITHIN_CONVERSATION))
        print(f"{kind} covers {apart:.1%}; with alike conversations, {together:.1%}")
    for title, case in {
        "one model twice": {},
        "one model twice, epochs independent": {"independent": True},
        "one model twice, 5 conversations": {"conversations": 5},
        "TF down 0.05": {"tf_drop": 0.05},
        "TF down 0.10": {"tf_drop": 0.10},
    }.items():
        for epochs in (1, 3, 5):
            rates = gate_rates(trials, epochs, **case)
            print(f"{title}, {epochs} epochs:", ", ".join(f"{k} {v:.3f}" for k, v in rates.items()))


if __name__ == "__main__":
    main()
