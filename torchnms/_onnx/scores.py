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


def lowest(dtype: torch.dtype) -> float:
    """A value that exceeds no comparable score."""
    return -math.inf if dtype.is_floating_point else torch.iinfo(torch.int64).min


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


def best_class(scores: Value, threshold: float | None) -> Value:
    """The column [R] of the best score in each row of [R, C], and the lowest column on a tie.

    Each row must have a score above the threshold.
    """
    without_nan = scores
    if scores.dtype.is_floating_point:
        without_nan = scores.where(above(scores, None), -math.inf)
    if scores.dtype.is_floating_point and threshold is not None:
        best = without_nan.amax(1).unsqueeze(1)
    else:  # TopK is slower, but OpenVINO's ReduceMax is wrong for large integers and for -inf.
        best, _ = without_nan.topk(1, largest=True)
    # ArgMax would leave ties to the runtime. So lower columns get greater weights.
    classes = scores.size(1)
    weights = (classes - scores.graph.arange(classes)).to(torch.float32)
    best_weight = (scores.equals(best).to(torch.float32) * weights).amax(1)
    return classes - best_weight.to(torch.int64)
