"""A stable sort of each row of a table, from a TopK that may return ties in any order.

Note [Sorting without ties]
The values that TopK returns are the same in every runtime, even where the indices are not. So one
TopK can replace each key by its rank among the distinct keys. A second one sorts
`rank * width + column`, in which no two entries are equal.

That product must stay below 2^31: see Note [What a runtime may do]. Where it would not, the ranks
are sorted one digit at a time, from the lowest. Which way is needed shows only when the graph runs.
So it has both, and the one that is not needed is given a table with no columns.
"""

import torch

from .graph import Value, concat

# Four digits of this base cover every number up to 2^24, and 64 * 2^24 columns is below 2^31.
_BASE = 64
_DIGITS = 4
# The product is estimated in float32. This is low enough that its rounding does no harm.
_SAFE_PRODUCT = 2.0**30


def dense_ranks(keys: Value) -> Value:
    """For each key in a table [B, W], how many distinct keys of its row are greater."""
    ranks, columns = _sorted_ranks(keys)
    return ranks.scatter(1, columns, ranks)


def falling_order(keys: Value, filled: Value) -> Value:
    """The columns of each row of a table [B, W] by falling key, and then by rising column.

    Entries that are not `filled` are padding, and may come anywhere in the result.
    """
    ranks, columns = _sorted_ranks(keys)
    return columns.gather(1, _order(ranks, columns, filled.gather(1, columns)))


def rising_order(numbers: Value, filled: Value) -> Value:
    """The same by rising number. It saves one TopK, but the numbers must be in [0, 2^24)."""
    columns = numbers.graph.arange(numbers.size(1))
    return _order(numbers, columns, filled)


def _sorted_ranks(keys: Value) -> tuple[Value, Value]:
    """The keys' ranks among the distinct keys, in rising order, and the columns they came from."""
    values, columns = keys.topk(keys.size(1), largest=True)
    previous = concat([values.slice(1, 0, 1), values.slice(1, 0, -1)], 1)
    return (values < previous).to(torch.int64).cumsum(1), columns


def _order(numbers: Value, tie_breaks: Value, filled: Value) -> Value:
    """Sorts by number, and then by tie break. A row's tie breaks are distinct, and in [0, W)."""
    # The order of padding does not matter, and OpenVINO sorts equal keys much faster.
    numbers = numbers.where(filled, 0)
    tie_breaks = tie_breaks.where(filled, 0)
    width = numbers.size(1)
    product = (numbers.greatest() + 1).to(torch.float32) * width.to(torch.float32)
    split = width.where(product < _SAFE_PRODUCT, 0)
    at_once = _order_at_once(numbers.slice(1, 0, split), tie_breaks.slice(1, 0, split))
    by_digits = _order_by_digits(numbers.slice(1, split, width), tie_breaks.slice(1, split, width))
    return concat([at_once, by_digits], 1)


def _order_at_once(numbers: Value, tie_breaks: Value) -> Value:
    width = numbers.size(1)
    _, columns = (numbers * width + tie_breaks).topk(width, largest=False)
    return columns


def _order_by_digits(numbers: Value, tie_breaks: Value) -> Value:
    order = _order_at_once(numbers % _BASE, tie_breaks)
    places = numbers.graph.arange(numbers.size(1))
    for power in range(1, _DIGITS):
        digits = numbers.gather(1, order) / _BASE**power % _BASE
        order = order.gather(1, _order_at_once(digits, places))
    return order
