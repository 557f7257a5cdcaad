"""How often the intervals cover the truth, and what the gate decides, on simulated verdicts.

    python bench/gate_rates.py [--trials 2000] [--only PART]

The verdicts are coin flips in the benchmark's shape: 428 samples in 45 conversations. Each sample
has its own chance of success. How alike its epochs are is worked out from the paper's intervals.
The published index has no types, so each trial deals the paper's counts of them out at random.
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
from ihbench_async.analysis.comparison import (
    decide,
    fallen_types,
    improvements,
    type_differences,
)
from ihbench_async.analysis.differences import difference
from ihbench_async.analysis.estimates import estimate

SAMPLES = [(sample_id.rpartition("_")[0], sample_id) for sample_id in sorted(paper.sample_depths())]
CONVERSATION = np.unique([conversation for conversation, _ in SAMPLES], return_inverse=True)[1]
RATES = {"tf_win_rate": 0.5, "rq_pass_rate": 0.62}  # TF at its noisiest; RQ at the paper's median
WITHIN_CONVERSATION = 0.05  # correlation between its samples: assumed, as the paper gives none
MARGIN = 0.05
KINDS = np.array(list(paper.TYPE_COUNTS.elements()))
CORRECTIONS_BEFORE, CORRECTIONS_AFTER = 0.73, 0.30  # RQ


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
    margin: float = MARGIN,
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
        outcomes[decide(found, margin)] += 1
        if not found[0].no_interval:
            outcomes["covered"] += found[0].low <= -tf_drop <= found[0].high
            outcomes["detectable"] += found[0].detectable or 0
    names = ("passed", "inconclusive", "regressed", "covered", "detectable")
    return {name: outcomes[name] / trials for name in names}


def fall(rng: np.random.Generator, chance: NDArray[Any], way: str) -> NDArray[Any]:
    """Three ways to the same mean. The less alike the samples' falls, the harder it is to see."""
    kept = CORRECTIONS_AFTER / CORRECTIONS_BEFORE
    if way == "evenly":
        return chance * kept
    if way == "some always fail":
        return chance * (rng.random(len(chance)) < kept)
    means = np.full(len(chance), CORRECTIONS_AFTER)  # unrelated to the base's chances
    return scattered(rng, means, epoch_correlation("rq_pass_rate"))


def type_rates(
    trials: int, epochs: int, *, way: str | None = None, conversations: int = 45
) -> dict[str, float]:
    """The share of each decision of `--by-type`, where RQ on corrections falls in `way`, or not."""
    rng, outcomes = np.random.default_rng(0), Counter[str]()
    alike = {metric: epoch_correlation(metric) for metric in RATES}
    used = np.flatnonzero(conversations > CONVERSATION)
    for _ in range(trials):
        kinds = rng.permutation(KINDS)
        types = {k: {SAMPLES[i] for i in np.flatnonzero(kinds == k)} for k in paper.TYPE_COUNTS}
        paired = {}
        for metric, rate in RATES.items():
            base = chances(rng, rate, alike[metric], WITHIN_CONVERSATION)
            candidate = base.copy()
            if metric == "rq_pass_rate":
                where = kinds == "correction"
                own = chances(rng, CORRECTIONS_BEFORE, alike[metric], WITHIN_CONVERSATION)[where]
                base[where], candidate[where] = own, fall(rng, own, way) if way else own
            sides = [(rng.binomial(epochs, p) / epochs).tolist() for p in (base, candidate)]
            paired[metric] = tuple({SAMPLES[i]: side[i] for i in used} for side in sides)
        overall = {metric: difference(*sides) for metric, sides in paired.items()}
        corrected = type_differences(paired, types, corrected=True)
        fallen = fallen_types(corrected, MARGIN)
        outcomes[decide(overall.values(), MARGIN, fallen)] += 1
        outcomes["caught"] += any(
            (each.type, each.metric) == ("correction", "rq_pass_rate") for each in fallen
        )
        outcomes["without the flag"] += decide(overall.values(), MARGIN) == "regressed"
        outcomes["improved"] += bool(improvements(overall, corrected))
    names = ("passed", "inconclusive", "regressed", "caught", "without the flag", "improved")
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


def listed(rates: dict[str, float]) -> str:
    return ", ".join(f"{name} {rate:.3f}" for name, rate in rates.items())


def print_coverage(trials: int) -> None:
    print("Correlation between epochs:", {m: round(epoch_correlation(m), 2) for m in RATES})
    for kind in ("bootstrap", "cluster", "epoch_t"):
        apart, together = (coverage(trials, kind, each) for each in (0, WITHIN_CONVERSATION))
        print(f"{kind} covers {apart:.1%}; with alike conversations, {together:.1%}")


def print_verdicts(trials: int) -> None:
    for title, case in {
        "one model twice": {},
        "one model twice, epochs independent": {"independent": True},
        "one model twice, 5 conversations": {"conversations": 5},
        "TF down 0.05": {"tf_drop": 0.05},
        "TF down 0.10": {"tf_drop": 0.10},
    }.items():
        for epochs in (1, 3, 5):
            print(f"{title}, {epochs} epochs:", listed(gate_rates(trials, epochs, **case)))


def print_sizes(trials: int) -> None:
    for conversations in (10, 20, 45):
        samples = np.count_nonzero(conversations > CONVERSATION)
        for margin in (0.05, 0.1):
            passed = {
                f"{epochs} epochs": gate_rates(
                    trials, epochs, conversations=conversations, margin=margin
                )["passed"]
                for epochs in (1, 3, 5, 10)
            }
            size = f"{conversations} conversations ({samples} samples), margin {margin}"
            print(f"one model twice passes, {size}:", listed(passed))


def print_types(trials: int) -> None:
    for way in (None, "evenly", "some always fail", "unrelated"):
        title = f"corrections fall ({way})" if way else "one model twice"
        for conversations, epochs in ((45, 1), (45, 3), (45, 5), (10, 3)):
            rates = type_rates(trials, epochs, way=way, conversations=conversations)
            size = f"{conversations} conversations, {epochs} epochs"
            print(f"--by-type, {title}, {size}:", listed(rates))


def main() -> None:
    parts = {
        "coverage": print_coverage,
        "verdicts": print_verdicts,
        "sizes": print_sizes,
        "types": print_types,
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", choices=parts, help="Measure one part, not all.")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.trials)


if __name__ == "__main__":
    main()
