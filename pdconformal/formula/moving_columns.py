"""From the forms that each factor takes among some refits to those of the columns of X."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array, Rows, combinations
from pdconformal.core.terms import Encoder, MovingColumns
from pdconformal.formula.limits import check_size
from pdconformal.formula.matrix import MatrixBuilder


class FactorForms(NamedTuple):
    chosen: Array  # by each refit
    columns: list[Callable[[Rows], list[Array]]]  # for each form


class _TermForm(NamedTuple):
    number: int  # of the term
    factors: dict[str, int]  # the form of each
    place: slice  # among the forms of all the columns


@dataclass(frozen=True, eq=False)
class _AllForms:
    builder: MatrixBuilder
    factors: Mapping[str, list[Callable[[Rows], list[Array]]]]
    terms: list[_TermForm]

    def __call__(self, rows: Rows) -> Array:
        width = self.terms[-1].place.stop
        check_size("The design matrix, with all the knots that its refits learn,", width, len(rows))
        table = np.empty((len(rows), width), order="F")
        encoded: dict[tuple[str, int], list[Array]] = {}
        for number, forms, place in self.terms:
            # Only the last term's factors are kept, which an interaction's forms share.
            encoded = {
                (key, form): encoded.get((key, form)) or self.factors[key][form](rows)
                for key, form in forms.items()
            }
            self.builder.write_term(
                number, {k: v for (k, _), v in encoded.items()}, table[:, place]
            )
        return table


def moving_columns(
    encoder: Encoder,
    builder: MatrixBuilder,
    factors: Mapping[str, FactorForms],
    moving: Collection[str],
) -> MovingColumns | None:
    """The columns of the terms that have a `moving` factor, if there are any."""
    count = len(next(iter(factors.values())).chosen)
    design = combinations([factors[key].chosen for key in moving], count)
    refits = np.unique(design, return_index=True)[1]  # one for each design
    columns, picks, terms, start = [], [], [], 0
    for number, (keys, run) in enumerate(builder.term_columns()):
        if run.start == run.stop or set(keys).isdisjoint(moving):
            continue
        form = combinations([factors[key].chosen[refits] for key in keys], len(refits))
        width = run.stop - run.start
        columns.append(np.arange(run.start, run.stop))
        picks.append(start + width * form[:, None] + np.arange(width))
        for i in refits[np.unique(form, return_index=True)[1]]:
            chosen = {key: int(factors[key].chosen[i]) for key in keys}
            terms.append(_TermForm(number, chosen, slice(start, start := start + width)))
    if not terms:
        return None
    forms = _AllForms(builder, {key: factor.columns for key, factor in factors.items()}, terms)
    return MovingColumns(encoder, np.concatenate(columns), forms, design, np.hstack(picks))
