"""From the forms that each factor takes among some refits to those of the columns of X."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array, Rows, combinations
from pdconformal.core.terms import Encoder, MovingColumns
from pdconformal.formula.limits import check_size
from pdconformal.formula.matrix import MatrixBuilder, TermColumns


class FactorForms(NamedTuple):
    chosen: Array  # by each refit
    columns: list[Callable[[Rows], list[Array]]]  # for each form


class _TermForm(NamedTuple):
    term: TermColumns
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
        for term, forms, place in self.terms:
            # Only the last term's factors are kept, which an interaction's forms share.
            encoded = {
                (key, form): encoded.get((key, form)) or self.factors[key][form](rows)
                for key, form in forms.items()
            }
            self.builder.write_term(term, {k: v for (k, _), v in encoded.items()}, table[:, place])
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
    for term in builder.terms:
        if not term.width or set(term.keys).isdisjoint(moving):
            continue
        form = combinations([factors[key].chosen[refits] for key in term.keys], len(refits))
        columns.append(np.arange(term.columns.start, term.columns.stop))
        picks.append(start + term.width * form[:, None] + np.arange(term.width))
        for i in refits[np.unique(form, return_index=True)[1]]:
            chosen = {key: int(factors[key].chosen[i]) for key in term.keys}
            terms.append(_TermForm(term, chosen, slice(start, start + term.width)))
            start += term.width
    if not terms:
        return None
    forms = _AllForms(builder, {key: factor.columns for key, factor in factors.items()}, terms)
    return MovingColumns(encoder, np.concatenate(columns), forms, design, np.hstack(picks))
