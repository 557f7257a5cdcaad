"""Is hearing the caller as good as reading a transcript? Two one-sided tests on paired samples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from scipy import special

from ihbench_async.analysis.differences import FEWEST_CONVERSATIONS
from ihbench_async.analysis.estimates import Estimate, Measure, SampleId, sample_means
from ihbench_async.analysis.intervals import cluster_error, t_quantile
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
    clustered: Gap | None = None  # the same tests, with conversations as the independent units


def audio_minus_text(
    audio: Iterable[ResultRow], text: Iterable[ResultRow], measure: Measure
) -> dict[SampleId, float]:
    heard, read = sample_means(audio, measure), sample_means(text, measure)
    return {sample: heard[sample] - read[sample] for sample in heard if sample in read}


def pooled_gap(models: Iterable[Mapping[SampleId, float]]) -> Gap:
    """The paper's test, and its clustered form.

    Every model hears the same clips, so a call that is hard to hear is hard for them all. The
    paper's test counts that again for each sample and model.
    """
    differences, clusters = [], defaultdict(list)
    for model in models:
        for (conversation_id, _), difference in model.items():
            differences.append(difference)
            clusters[conversation_id].append(difference)
    gap = modality_gap(differences)
    if gap.value is None or len(clusters) < FEWEST_CONVERSATIONS:
        return replace(gap, clustered=Gap(n=gap.n, value=gap.value))
    error = cluster_error([clusters[id] for id in sorted(clusters)])
    return replace(gap, clustered=_tested(gap.n, gap.value, error, len(clusters) - 1))


def modality_gap(differences: Sequence[float]) -> Gap:
    """The paper's test, which takes the differences to be independent."""
    n = len(differences)
    if n < 2:
        return Gap(n=n, value=differences[0] if n else None)
    return _tested(n, fmean(differences), stdev(differences) / math.sqrt(n), n - 1)


def _tested(n: int, mean: float, error: float, degrees: int) -> Gap:
    def p_true_mean_is_below(bound: float) -> float:
        return float(special.stdtr(degrees, (mean - bound) / error) if error else mean >= bound)

    p_values = {m: max(p_true_mean_is_below(m), 1 - p_true_mean_is_below(-m)) for m in MARGINS}
    reach = t_quantile(0.975, degrees) * error
    return Gap(
        n=n,
        value=mean,
        low=mean - reach,
        high=mean + reach,
        p_equivalent={str(margin): p for margin, p in p_values.items()},
        equivalent_within=next((margin for margin, p in p_values.items() if p < ALPHA), None),
        p_audio_worse=p_true_mean_is_below(0),
    )
