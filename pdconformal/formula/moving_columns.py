"""The columns of X that differ among some refits, each built once in every form that it takes.

A factor's form is what a refit has learned of it, such as one set of knots.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array, Rows, combinations
from pdconformal.core.terms import MovingColumns
from pdconformal.formula.encoder import FormulaEncoder
from pdconformal.formula.limits import check_size
from pdconformal.formula.matrix import MatrixBuilder, TermColumns


class _TermForm(NamedTuple):
    term: TermColumns
    encoders: dict[str, FormulaEncoder]  # for each factor, one that gives its form
    place: slice  # among the forms of all the columns


@dataclass(frozen=True, eq=False)
class _AllForms:
    builder: MatrixBuilder
    terms: list[_TermForm]

    def __call__(self, rows: Rows) -> Array:
        width = self.terms[-1].place.stop
        check_size("The design matrix, with all the knots that its refits learn,", width, len(rows))
        table = np.empty((len(rows), width), order="F")
        encoded: dict[str, list[Array]] = {}
        previous: dict[str, FormulaEncoder] = {}
        for term, encoders, place in self.terms:
            # Only the last term's factors are kept, which an interaction's forms share.
            encoded = {
                key: encoded[key] if encoder is previous.get(key) else encoder.columns(key, rows)
                for key, encoder in encoders.items()
            }
            previous = encoders
            self.builder.write_term(term, encoded, table[:, place])
        return table


def moving_columns(
    encoder: FormulaEncoder,
    forms: Mapping[str, Array],
    encoder_of: Callable[[str, int], FormulaEncoder],
    count: int,
) -> MovingColumns | None:
    """`forms` numbers each moving factor's form in each of `count` refits.

    `encoder_of(key, i)` is an encoder with what refit i learns of that factor.
    """
    design = combinations(list(forms.values()), count)
    refits = _examples(design)
    by_form = {key: [encoder_of(key, i) for i in _examples(form)] for key, form in forms.items()}
    columns, picks, terms, start = [], [], [], 0
    for term in encoder.builder.terms:
        moving = [key for key in term.keys if key in forms]
        if not (moving and term.width):
            continue
        form = combinations([forms[key][refits] for key in moving], len(refits))
        columns.append(np.arange(term.columns.start, term.columns.stop))
        picks.append(start + term.width * form[:, None] + np.arange(term.width))
        for i in refits[_examples(form)]:
            encoders = {k: by_form[k][forms[k][i]] if k in forms else encoder for k in term.keys}
            terms.append(_TermForm(term, encoders, slice(start, start + term.width)))
            start += term.width
    if not terms:
        return None
    all_forms = _AllForms(encoder.builder, terms)
    return MovingColumns(encoder, np.concatenate(columns), all_forms, design, np.hstack(picks))


def _examples(labels: Array) -> Array:
    """The first position of each label."""
    return np.unique(labels, return_index=True)[1]
