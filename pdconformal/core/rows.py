"""`Rows`: some rows of data as aligned arrays, and what their columns stand for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

Array = np.ndarray
Out = TypeVar("Out", covariant=True)

#: Cells in one temporary matrix. Small enough to stay in the processor's cache.
BLOCK = 2**16
#: Numbers held at once for the rows being predicted.
CHUNK = 3 * 2**22
#: The codes of a level that has no column, and of a missing value that is left to the model.
UNSEEN, MISSING = -1, -2


def blocks(count: int, width: int, cells: int = BLOCK) -> Iterator[slice]:
    """Cut `count` rows of `width` cells into runs of about `cells` cells."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def chunks_of(positions: Array, width: int) -> list[Array]:
    """Cut some rows to predict into runs that fit in memory, at `width` numbers for each."""
    return [positions[run] for run in blocks(len(positions), width, CHUNK)]


def evenly(count: int, most: int) -> Array:
    """At most `most` of `count` positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def placed(values: Array, mask: Array, elsewhere: Any = np.nan) -> Array:
    """Put the values of the rows in a mask in their places among all the rows."""
    if len(values) == len(mask):
        return values
    result = np.full((len(mask), *values.shape[1:]), elsewhere)
    result[mask] = values
    return result


def members(labels: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct integer label, in rising order, with the positions that have it."""
    order = np.argsort(labels, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(positions):
            yield int(labels[positions[0]]), positions


def combinations(keys: list[Array], count: int) -> Array:
    """Number the distinct combinations of some keys, each of `count` values, from 0."""
    labels = np.zeros(count, dtype=np.intp)
    for key in keys:
        distinct, codes = np.unique(key, return_inverse=True)
        labels = np.unique(labels * len(distinct) + codes, return_inverse=True)[1]
    return labels


def first_of_each(labels: Array) -> Array:
    """The first position of each distinct label, in the rising order of the labels."""
    return np.unique(labels, return_index=True)[1]


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of data, as arrays of equal length. Index it to select, and add to stack."""

    layout: Layout  # what the columns of X stand for
    X: Array  # the design matrix; NaN only for a model that takes missing values
    y: Array  # NaN where unknown
    id: Array  # position among the fit's training rows, or -1 for a new row
    offset: Array | None = None
    weight: Array | None = None  # `sample_weight`
    group: Array | None = None  # `by`, as codes
    ratio: Array | None = None  # `shift`
    cluster: Array | None = None  # `cluster`, as codes; -1 for one that training lacked
    fingerprint: Array | None = None  # for classes: a hash of the row's predictors, and no more
    #: For each categorical, by name: positions in its `Part.levels`, or UNSEEN or MISSING.
    codes: dict[str, Array] = field(default_factory=dict)
    #: Whether a row has a level or a missing value that would have had a column of its own in
    #: training.
    unseen: Array | None = None
    #: For each column that some of these rows lack, though no training row does: which rows.
    newly_missing: dict[Hashable, Array] = field(default_factory=dict)
    inputs: dict[str, Array] = field(default_factory=dict)  # what `Terms` builds X from
    columns: dict[Hashable, Any] = field(default_factory=dict)  # of the frame, for the model
    broken_rules: Array | None = None  # under clip="auto": which rules each response breaks
    spread: Rows | None = None  # the same rows under the scaled score's own formula

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, which: Array | slice) -> Rows:
        return _select(self, which)

    def __add__(self, other: Rows) -> Rows:
        return _stack(self, other)

    @property
    def is_own(self) -> Array:
        """Which of them are training rows."""
        return self.id >= 0

    @property
    def target(self) -> Array:
        """The response less its offset."""
        return self.y if self.offset is None else self.y - self.offset

    @property
    def unit(self) -> Array:
        """For training rows, a label that those of one cluster share."""
        return self.id if self.cluster is None else self.cluster

    def by_group(self) -> Iterable[tuple[int | None, Array]]:
        """Each group of `by=` with its positions. Without any, all the rows are the group None."""
        return [(None, np.arange(len(self)))] if self.group is None else members(self.group)

    def plus_offset(self, values: Array) -> Array:
        return values if self.offset is None else values + self.offset


def _select(item: Any, which: Array | slice) -> Any:
    if isinstance(item, Rows):
        return Rows(item.layout, **{name: _select(getattr(item, name), which) for name in _ARRAYS})
    if isinstance(item, dict):
        return {key: _select(part, which) for key, part in item.items()}
    return None if item is None else item[which]


def _stack(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return None
    if isinstance(first, Rows):
        parts = {name: _stack(getattr(first, name), getattr(second, name)) for name in _ARRAYS}
        return Rows(first.layout, **parts)
    if isinstance(first, dict):
        return {key: _stack(part, second[key]) for key, part in first.items() if key in second}
    return np.concatenate([first, second])


_ARRAYS = [f.name for f in fields(Rows)[1:]]


class Learner(Protocol[Out]):
    """An algorithm. Fitting gives a function from rows to their predictions, or to a band."""

    def fit(self, rows: Rows) -> Callable[[Rows], Out]: ...


# What the columns of a design matrix stand for.


@dataclass(frozen=True, eq=False)
class Part:
    """One factor of a term: a number, a basis of several columns, or a categorical."""

    name: str
    width: int
    levels: tuple[Hashable, ...] = ()
    coding: np.ndarray | None = None  # categoricals only: one row per level, `width` columns
    marks_missing: bool = False  # it is the was-missing column of an imputed number


@dataclass(frozen=True, eq=False)
class Layout:
    """The names and the structure of a design matrix's columns.

    Each term is a run of columns: every product of one column from each of its parts, the
    first part varying fastest. The intercept is the term with no parts, and comes first. A
    categorical with one level has no columns, but keeps its term.
    """

    names: tuple[str, ...]
    terms: tuple[tuple[Part, ...], ...]

    @property
    def intercept(self) -> bool:
        return bool(self.terms) and not self.terms[0]

    def runs(self) -> Iterator[tuple[tuple[Part, ...], slice]]:
        """Yield each term with its columns."""
        start = 0
        for term in self.terms:
            stop = start + math.prod(part.width for part in term)
            yield term, slice(start, stop)
            start = stop

    @cached_property
    def effects(self) -> list[np.ndarray]:
        """Matrices that turn coefficients into effects, highest interactions first.

        A categorical's effects are its levels' departures from their mean, as in an ANOVA
        table, so their size does not depend on which level is the reference. Then come the
        numeric slopes, and last the was-missing columns. The overall mean is left out.
        """
        blocks: dict[tuple[frozenset[str], frozenset[str]], np.ndarray] = {}
        missing_columns = []
        for term, columns in self.runs():
            if columns.start == columns.stop:
                continue
            if term and term[0].marks_missing:
                missing_columns.append(np.eye(1, len(self.names), columns.start))
                continue
            numbers = frozenset(part.name for part in term if part.coding is None)
            categoricals = [part.name for part in term if part.coding is not None]
            for size in range(len(categoricals) + 1):
                for varying in itertools.combinations(categoricals, size):
                    effect = _effect(term, varying)
                    key = (frozenset(varying), numbers)
                    if key not in blocks:
                        blocks[key] = np.zeros((len(effect), len(self.names)))
                    blocks[key][:, columns] = effect
        by_level = sorted((k for k in blocks if k[0]), key=lambda k: -len(k[0]) - len(k[1]))
        slopes = [block for (varying, numbers), block in blocks.items() if numbers and not varying]
        numeric = [np.vstack(rows) for rows in (slopes, missing_columns) if rows]
        return [blocks[key] for key in by_level] + numeric


def _effect(term: tuple[Part, ...], varying: tuple[str, ...]) -> np.ndarray:
    """The share of a term that varies with the given categoricals, averaged over its others."""
    effect: np.ndarray = np.ones((1, 1))
    shape: list[int] = []
    for part in term:
        if part.coding is None:
            factor = np.eye(part.width)
        else:
            mean = part.coding.mean(axis=0, keepdims=True)
            factor = part.coding - mean if part.name in varying else mean
        effect, shape = np.kron(factor, effect), [len(factor), *shape]
    # Terms may list the same parts in different orders, so order the rows by name.
    order = np.argsort([part.name for part in reversed(term)]).tolist()
    return effect[np.arange(len(effect)).reshape(shape).transpose(order).ravel()]
