"""The list of a batch's candidates, with its ranking, caps and groups.

Note [Lists and tables]
A list holds the K candidates of all the images, one image after another. A table [B, W] holds
positions in that list, with a row for each image and -1 where a row is short. Sorting is done on
tables, so that no TopK asks for more entries than one image has candidates. Indexing a list by a
table reads the list's last entry for each -1, which is harmless as long as it is dropped later.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from .graph import Value, concat
from .scores import lowest
from .sorting import dense_ranks, falling_order, rising_order


@dataclass(frozen=True)
class Groups:
    """Candidates listed group after group, each group best first."""

    members: Value  # [M]: positions in the list of candidates.
    starts: Value  # [M]: whether a member is the first of its group.

    @cached_property
    def first(self) -> Value:
        """Where each group starts among the members, [G]."""
        return self.starts.true_positions()

    @cached_property
    def number(self) -> Value:
        """Each member's group, [M]."""
        return self.starts.to(torch.int64).cumsum(0) - 1

    @cached_property
    def place(self) -> Value:
        """How many members of its group come before each member, [M]."""
        positions = self.members.graph.arange(self.members.size(0))
        return positions - self.first.at(self.number)


def changes(values: Value) -> Value:
    """Where a vector of numbers from 0 up differs from its entry before. The first always does."""
    previous = concat([values.graph.constant([-1]), values], 0).slice(0, 0, -1)
    return ~values.equals(previous)


@dataclass(frozen=True)
class Layout:
    """Where each image's candidates are in a list. See Note [Lists and tables]."""

    images: Value  # The scalar B.
    image: Value  # [K]: each candidate's image, in rising order.

    @cached_property
    def counts(self) -> Value:
        """How many candidates each image has, [B]."""
        graph = self.image.graph
        starts = changes(self.image).true_positions()
        ends = concat([starts, self.image.shape()], 0).slice(0, 1, starts.size(0) + 1)
        zeros = graph.full(graph.vector(self.images), 0, torch.int64)
        return zeros.scatter(0, self.image.at(starts), ends - starts)

    def table_of_width(self, width: Value) -> Value:
        """Each image's first so many candidates."""
        columns = self.counts.graph.arange(width)
        starts = self.counts.cumsum(0) - self.counts
        positions = starts.unsqueeze(1) + columns
        return positions.where(columns < self.counts.unsqueeze(1), -1)

    @cached_property
    def table(self) -> Value:
        return self.table_of_width(self.counts.greatest())

    @cached_property
    def filled(self) -> Value:
        """Which entries of the table are candidates."""
        return self.table > -1


@dataclass(frozen=True)
class Candidates:
    layout: Layout
    anchor: Value  # [K]
    score: Value  # [K]
    label: Value  # [K]: a number from 0 up, which tells an image's labels apart.

    def _at(self, positions: Value, layout: Layout) -> Candidates:
        fields = (self.anchor, self.score, self.label)
        return Candidates(layout, *(field.at(positions) for field in fields))

    def _subset(self, positions: Value) -> Candidates:
        return self._at(positions, Layout(self.layout.images, self.layout.image.at(positions)))

    def retained(self, mask: Value) -> Candidates:
        """Those for which a mask [K] is true."""
        return self._subset(mask.true_positions())

    def with_labels(self, labels: Value) -> Candidates:
        """Numbers labels [K], which may have any values."""
        numbers = dense_ranks(labels[self.layout.table])
        return replace(self, label=_listed(numbers, self.layout.filled))

    def best(self, most: Value) -> Candidates:
        """The best so many of each image, in their present order.

        No TopK here asks for more than that, or for none of a table that has some.
        """
        scores = padded(self.score, lowest(self.score.dtype), self.layout.table)
        # TopK gives the last score that makes the cut. Scores equal to that one go by position.
        at_least_one = most.where(most > 0, 1)
        top, _ = scores.topk(at_least_one.minimum(scores.size(1)), largest=True)
        cut = top.slice(1, -1, top.size(1))
        better = scores > cut
        tied = scores.equals(cut) & self.layout.filled
        places = better.count(1).unsqueeze(1) + tied.to(torch.int64).cumsum(1)
        chosen = better | (tied & ~(places > most))
        return self._subset(_listed(self.layout.table, chosen))

    def ranked(self) -> Candidates:
        """Each image's candidates by falling score. Equal scores keep their present order."""
        table = self.layout.table
        table = table.gather(1, falling_order(self.score[table], self.layout.filled))
        return self._at(_listed(table, table > -1), self.layout)

    def groups(self, by_label: bool, among: Value | None = None) -> Groups:
        """Groups ranked candidates by image and label, or by image. `among` [K] selects some."""
        if by_label:
            table = self.layout.table
            table = table.gather(1, rising_order(self.label[table], self.layout.filled))
            members = _listed(table, table > -1)
        else:
            members = self.anchor.graph.arange(self.anchor.size(0))
        if among is not None:
            members = members.at(among.at(members).true_positions())
        starts = changes(self.layout.image.at(members))
        if by_label:
            starts = starts | changes(self.label.at(members))
        return Groups(members, starts)

    def mask_of(self, positions: Value) -> Value:
        """A mask [K] that is true at the given distinct positions."""
        graph = positions.graph
        zeros = graph.full(self.anchor.shape(), 0, torch.int64)
        ones = graph.full(positions.shape(), 1, torch.int64)
        return zeros.scatter(0, positions, ones) > 0

    def best_of_each_label(self, most: Value) -> Candidates:
        """The first so many ranked candidates of each label in each image."""
        groups = self.groups(by_label=True)
        within_cap = groups.members.at((groups.place < most).true_positions())
        return self.retained(self.mask_of(within_cap))


def _listed(table: Value, selected: Value) -> Value:
    """The selected entries of a table, row after row."""
    return table.rows_of().at(selected.rows_of().true_positions())


def padded(values: Value, filler: float | list[float], table: Value) -> Value:
    """Indexes a list by a table, and gives `filler` for each -1."""
    # With one filler, the TorchScript exporter would try to read it as a size, and fail on -inf.
    fillers = values.graph.constant([filler, filler], values.dtype)
    return concat([values, fillers], 0)[table]
