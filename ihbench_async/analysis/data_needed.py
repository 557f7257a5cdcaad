"""How much more data would decide a comparison, if its changes stay as they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, variance

from ihbench_async.analysis.differences import Difference
from ihbench_async.analysis.estimates import Measure, by_conversation, by_sample
from ihbench_async.analysis.intervals import cluster_error, t_quantile
from ihbench_async.analysis.scores import METRICS
from ihbench_async.store.rows import ResultRow

MOST_EPOCHS = 50  # beyond this, the advice is to add conversations
MOST_CONVERSATIONS = 2000
# Measured by bench/gate_rates.py: at 3 epochs, an unchanged model then passes 95% of the time.
_USUAL_SAMPLES, _AT_MARGIN = 428, 0.05


def usual_samples(margin: float) -> int:
    """For when there are too few conversations to measure their noise. Rounded to two digits."""
    return max(int(float(f"{_USUAL_SAMPLES * (_AT_MARGIN / margin) ** 2:.2g}")), 10)


def epochs_to_decide(
    base: Sequence[ResultRow],
    candidate: Sequence[ResultRow],
    differences: Mapping[str, Difference],
    margin: float,
) -> int | None:
    """On each side. None if epochs won't do it."""
    needed = _to_decide(
        differences, margin, lambda name, gap: _epochs_to_close(gap, base, candidate, METRICS[name])
    )
    present = min(len({row.epoch for row in rows}) for rows in (base, candidate))
    return max(math.ceil(needed), present + 1) if needed <= MOST_EPOCHS else None


def conversations_to_decide(differences: Mapping[str, Difference], margin: float) -> int | None:
    """In all, at the present epochs. None if a change lies too near the margin."""
    needed = _to_decide(
        differences, margin, lambda name, gap: _conversations_to_close(gap, differences[name])
    )
    return int(needed) if math.isfinite(needed) else None


def _to_decide(
    differences: Mapping[str, Difference], margin: float, to_close: Callable[[str, float], float]
) -> float:
    """One score is enough to regress, but it takes all of them to pass."""
    to_pass: list[float] = []
    to_regress: list[float] = []
    for metric, found in differences.items():
        if found.value is None or found.low is None:
            return math.inf
        if found.low < -margin:
            gap = found.value + margin
            (to_regress if gap < 0 else to_pass).append(to_close(metric, abs(gap)))
    return min(to_regress) if to_regress else max(to_pass)


def _conversations_to_close(gap: float, found: Difference) -> float:
    if found.value is None or found.low is None or found.high is None:
        return math.inf
    reach, present = max(found.value - found.low, found.high - found.value), found.conversations
    spread = reach / t_quantile(0.975, present - 1) * math.sqrt(present)
    counts = range(present + 1, MOST_CONVERSATIONS + 1)
    enough = (n for n in counts if t_quantile(0.975, n - 1) * spread / math.sqrt(n) <= gap)
    return next(enough, math.inf)


def _epochs_to_close(
    gap: float, base: Iterable[ResultRow], candidate: Iterable[ResultRow], measure: Measure
) -> float:
    """Epochs shrink the noise between a sample's replies, but not real differences in samples."""
    sides = by_sample(base, measure), by_sample(candidate, measure)
    shared = [sample for sample in sides[0] if sample in sides[1]]
    clusters = by_conversation({s: fmean(sides[1][s]) - fmean(sides[0][s]) for s in shared})
    observed = cluster_error(clusters) ** 2
    allowed = (gap / t_quantile(0.975, len(clusters) - 1)) ** 2
    spreads = [[variance(side[s]) for s in shared if len(side[s]) > 1] for side in sides]
    share = sum(fmean(1 / len(side[s]) for s in shared) for side in sides)
    measured = [fmean(spread) / len(shared) for spread in spreads if spread]
    # What one epoch of one side adds to the variance. With a single epoch, take it all for noise.
    noise = fmean(measured) if measured else observed / share
    lasting = observed - noise * share
    if lasting < 2 * noise * share * math.sqrt(2 / (len(clusters) - 1)):
        lasting = 0  # within two standard errors of what noise alone would show
    return 2 * noise / (allowed - lasting) if allowed > lasting else math.inf
