"""What the columns of a design matrix stand for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Part:
    """One factor of a term: a number, a basis of several columns, or a categorical."""

    name: str
    width: int
    levels: tuple[Hashable, ...] = ()
    coding: np.ndarray | None = None  # categoricals only: one row per level, `width` columns
    marks_gaps: bool = False  # it is the was-missing column of an imputed number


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
        gap_columns = []
        for term, columns in self.runs():
            if columns.start == columns.stop:
                continue
            if term and term[0].marks_gaps:
                gap_columns.append(np.eye(1, len(self.names), columns.start))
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
        numeric = [np.vstack(rows) for rows in (slopes, gap_columns) if rows]
        return [blocks[key] for key in by_level] + numeric


def _effect(term: tuple[Part, ...], varying: tuple[str, ...]) -> np.ndarray:
    """The share of a term that varies with the given categoricals, averaged over its others."""
    factors = []
    for part in term:
        if part.coding is None:
            factors.append(np.eye(part.width))
        else:
            mean = part.coding.mean(axis=0, keepdims=True)
            factors.append(part.coding - mean if part.name in varying else mean)
    effect: np.ndarray = np.ones((1, 1))
    for factor in factors:
        effect = np.kron(factor, effect)
    # Terms may list the same parts in different orders, so order the rows by name.
    shape = [len(factor) for factor in reversed(factors)]
    order = np.argsort([part.name for part in reversed(term)]).tolist()
    rows = np.arange(len(effect)).reshape(shape).transpose(order).ravel()
    return effect[rows]
