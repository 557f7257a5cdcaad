"""Does task fulfillment fall as a call goes on? A logistic slope per model, and tests on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from ihbench_async.analysis.estimates import Estimate
from ihbench_async.analysis.intervals import t_quantile
from ihbench_async.store.results import Results
from ihbench_async.store.rows import ResultRow

Weights = Literal["open", "closed"]

_FAMILIES: dict[Weights, tuple[str, ...]] = {  # the paper's
    "open": ("qwen", "phi-", "voxtral", "gemma", "mimo", "kimi"),
    "closed": ("gpt-4o", "gpt-audio", "gpt-realtime", "gemini"),
}
_MOST_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class TTest:
    """Two-sided."""

    t: float
    p: float


def depth_slope(rows: Iterable[ResultRow]) -> Estimate:
    """Log-odds of a TF win per user turn. The interval allows for clustering by conversation."""
    scored = sorted((row for row in rows if row.tf_win_score is not None), key=lambda row: row.key)
    depth = np.array([row.turn_depth for row in scored], float)
    won = np.array([row.tf_win_score for row in scored], float)
    at_wins, at_losses = depth[won > 0], depth[won < 1]
    if not (len(at_wins) and len(at_losses)):
        return Estimate()
    if at_wins.min() >= at_losses.max() or at_losses.min() >= at_wins.max():
        return Estimate()  # depth separates wins from losses, so no finite slope fits best
    design = np.column_stack([np.ones(len(depth)), depth - depth.mean()])
    coefficients, information = _fit(design, won)
    slope = float(coefficients[1])
    names, cluster = np.unique([row.conversation_id for row in scored], return_inverse=True)
    if len(names) < 2:
        return Estimate(value=slope)
    scores = np.zeros((len(names), 2))
    np.add.at(scores, cluster, design * (won - special.expit(design @ coefficients))[:, None])
    influence = scores @ np.linalg.inv(information)[:, 1]
    error = float(np.sqrt(influence @ influence * len(names) / (len(names) - 1)))
    reach = t_quantile(0.975, len(names) - 1) * error
    return Estimate(value=slope, low=slope - reach, high=slope + reach)


def _fit(
    design: NDArray[np.float64], won: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Newton's method: the coefficients, and the information matrix there."""
    coefficients = np.zeros(2)
    for _ in range(_MOST_STEPS):
        chance = special.expit(design @ coefficients)
        information = design.T @ (design * (chance * (1 - chance))[:, None])
        step = np.linalg.solve(information, design.T @ (won - chance))
        coefficients += step
        if np.abs(step).max() < 1e-10:
            break
    return coefficients, information


def slopes_differ_from_zero(slopes: Sequence[float]) -> TTest | None:
    if len(slopes) < 2 or not stdev(slopes):
        return None
    found = stats.ttest_1samp(slopes, 0)
    return TTest(t=float(found.statistic), p=float(found.pvalue))


def slopes_differ(first: Sequence[float], second: Sequence[float]) -> TTest | None:
    """Welch's test of first minus second."""
    if min(len(first), len(second)) < 2 or not (stdev(first) or stdev(second)):
        return None
    moments = [x for each in (first, second) for x in (fmean(each), stdev(each), len(each))]
    found = stats.ttest_ind_from_stats(*moments, equal_var=False)
    return TTest(t=float(found.statistic), p=float(found.pvalue))


def known_weights(results: Results) -> Weights | None:
    settings = results.model_settings
    if settings.get("backend") in ("hf", "vllm"):
        return "open"
    model = str(settings.get("model", results.path.stem)).rpartition("/")[2].lower()
    return next((kind for kind, names in _FAMILIES.items() if model.startswith(names)), None)
