"""Is hearing the caller as good as reading a transcript? Two one-sided tests on paired samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from scipy import special

from ihbench_async.analysis.estimates import Estimate, Measure, sample_means
from ihbench_async.analysis.intervals import t_reach
from ihbench_async.store.rows import ResultRow

MARGINS = (0.02, 0.03, 0.05)
ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Gap(Estimate):
    """Audio minus text."""

    n: int
    p_equivalent: dict[str, float] = field(default_factory=dict)  # by margin
    equivalent_within: float | None = None  # the smallest margin that is shown
    p_audio_worse: float | None = None


def audio_minus_text(
    audio: Iterable[ResultRow], text: Iterable[ResultRow], measure: Measure
) -> list[float]:
    heard, read = sample_means(audio, measure), sample_means(text, measure)
    return [heard[sample] - read[sample] for sample in heard if sample in read]


def modality_gap(differences: Sequence[float]) -> Gap:
    n = len(differences)
    if n < 2:
        return Gap(n=n, value=differences[0] if n else None)
    mean, error = fmean(differences), stdev(differences) / math.sqrt(n)

    def p_true_mean_is_below(bound: float) -> float:
        return float(special.stdtr(n - 1, (mean - bound) / error) if error else mean >= bound)

    p_values = {m: max(p_true_mean_is_below(m), 1 - p_true_mean_is_below(-m)) for m in MARGINS}
    reach = t_reach(differences)
    return Gap(
        n=n,
        value=mean,
        low=mean - reach,
        high=mean + reach,
        p_equivalent={str(margin): p for margin, p in p_values.items()},
        equivalent_within=next((margin for margin, p in p_values.items() if p < ALPHA), None),
        p_audio_worse=p_true_mean_is_below(0),
    )
