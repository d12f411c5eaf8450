"""Compares scores with thresholds, and finds an anchor's best class."""

import math

import torch

from .geometry import WIDE_INTEGERS
from .graph import Value


def comparable(values: Value) -> Value:
    """Scores or labels, just as distinct, in one of the three dtypes that runtimes can sort."""
    if values.dtype in WIDE_INTEGERS:
        return values.to(torch.int64)
    if values.dtype == torch.float64:
        return values
    return values.to(torch.float32)


def or_lowest(scores: Value, present: Value) -> Value:
    """The scores where they are present, and elsewhere a value that exceeds no score."""
    lowest = -math.inf if scores.dtype.is_floating_point else torch.iinfo(torch.int64).min
    return scores.where(present, lowest)


def above(scores: Value, threshold: Value | float | None) -> Value:
    """Which comparable scores exceed the threshold. With no threshold, all do but NaN."""
    if threshold is None:
        return scores.equals(scores)
    precision = torch.float64 if scores.dtype == torch.float64 else torch.float32
    limit = scores.graph.constant(threshold, precision).to(precision)
    if scores.dtype.is_floating_point:
        return scores > limit
    # Rounding a score keeps it on its side of the limit, or puts it on the limit. In that case the
    # limit is a whole number close to the score, and their difference decides.
    rounded = scores.to(torch.float32)
    excess = scores - limit.to(torch.int64)
    return (rounded > limit) | (rounded.equals(limit) & (excess > 0))


def best_class(scores: Value, passing: Value) -> Value:
    """The column [R] of the best score in each row of [R, C], and the lowest column on a tie.

    Each row must have a score that passes.
    """
    if scores.dtype.is_floating_point:
        best = or_lowest(scores, passing).amax(1).unsqueeze(1)
    else:  # Unlike ReduceMax, TopK is exact for large integers in every runtime.
        best, _ = scores.topk(1, largest=True)
    # ArgMax would leave ties to the runtime. So lower columns get greater weights.
    classes = scores.size(1)
    weights = (classes - scores.graph.arange(classes)).to(torch.float32)
    best_weight = (scores.equals(best).to(torch.float32) * weights).amax(1)
    return classes - best_weight.to(torch.int64)
