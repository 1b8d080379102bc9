"""What each refit learns again about the formula: knots, scales, levels and imputed medians.

This is the formula's side of `Terms` in `core/terms.py`, which documents each method.
"""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from pdconformal.core.limits import check_size
from pdconformal.core.rows import UNSEEN, Array, Rows, combinations
from pdconformal.core.terms import Encoder, MovingColumns, Terms
from pdconformal.formula.columns import is_missing
from pdconformal.formula.encoder import FormulaEncoder, fixed_column, raw_column, raw_table
from pdconformal.formula.expression import States, new_states
from pdconformal.formula.matrix import MatrixBuilder, TermColumns
from pdconformal.formula.quantiles import Quantiles, RecordingState
from pdconformal.formula.table import ColumnTable, all_but, median_of, medians_with, medians_without


class FormulaTerms(Terms):
    first: FormulaEncoder

    def __init__(self, first: FormulaEncoder, n: int) -> None:
        self.first, self.n, self.builder = first, n, first.builder
        self.factors = factors = first.builder.factors
        self.complete_columns = tuple(k for k in first.fills if k not in self.builder.flagged)
        self.n_medians_that_matter = len(first.fills) - len(self.complete_columns)
        #: The categoricals whose levels come from the rows. Bins that move in a refit all stay.
        self.categoricals = {k: f for k, f in factors.items() if f.levels and not f.learns}
        self.level_factors = tuple(self.builder.titles[key] for key in self.categoricals)
        self.relearns_levels = bool(self.categoricals or self.builder.flagged)
        self._relearn([key for key, factor in factors.items() if factor.learns])

    def _relearn(self, keys: list[str]) -> None:
        self.learning = keys
        self.learns = bool(keys or self.first.fills)
        self.knows_shared_designs = all(self.factors[key].learns_only_quantiles for key in keys)
        self.has_rescaling = any(map(self._is_rescaling, keys))

    def _is_rescaling(self, key: str) -> bool:
        terms = self.builder.factor_sets
        absorbed = all(term - {key} in terms for term in terms if key in term)
        return absorbed and self.factors[key].expression.is_rescaling(self.first.states[key])

    def with_fixed_rescaling(self) -> Self:
        other = copy.copy(self)
        other._relearn([key for key in self.learning if not self._is_rescaling(key)])
        return other

    def with_fixed_standardising(self) -> Self:
        other, builder, found = copy.copy(self), self.builder, {}
        for key in self.learning:
            factor, terms = self.factors[key], [term for term in builder.factor_sets if key in term]
            has_missing = any(label in builder.flagged for label in factor.expression.labels)
            if (
                terms == [{key}]
                and not has_missing
                and all(t.multiplier == 1 for t in builder.terms)
            ):
                found[key] = factor.expression.standardising_ddof(self.first.states[key])
        fixed = {key: ddof for key, ddof in found.items() if ddof is not None}
        other.standardised = {builder.titles[key]: ddof for key, ddof in fixed.items()}
        other._relearn([key for key in self.learning if key not in fixed])
        return other

    def with_fixed_levels(self) -> Self:
        if not self.relearns_levels:
            return self
        parts = (part for term in self.builder.layout.terms for part in term)
        if any(part.width < len(part.levels) - 1 for part in parts):  # some contrasts are left out
            return self
        other = copy.copy(self)
        other.relearns_levels = False
        # The was-missing column of an additive predictor absorbs any change of its median.
        additive = self.builder.additive_imputed_columns() & self.first.fills.keys()
        other.n_medians_that_matter -= len(additive)
        return other

    def with_missing_values_in(self, labels: Collection[Hashable]) -> Self:
        other = copy.copy(self)
        other.complete_columns = tuple(k for k in self.complete_columns if k not in labels)
        return other

    def learn(self, rows: Rows, which: Array | None = None, min_count: int = 1) -> Encoder:
        first = self.first
        if not (self.learns or self.relearns_levels):
            return first
        if which is None and min_count == 1 and np.array_equal(rows.id, np.arange(self.n)):
            return first
        chosen = slice(None) if which is None else which
        states = dict(first.states)
        for key in self.learning:
            states[key] = self._state(key, raw_table(self.factors[key], rows, chosen))
        fills = {k: median_of(raw_column(rows, k)[chosen], v) for k, v in first.fills.items()}
        builder = self.builder
        if self.relearns_levels:
            flagged = [
                k for k, absent in self._missing_masks(rows) if absent[chosen].sum() >= min_count
            ]
            builder = builder.with_levels(self._levels(rows, chosen, min_count), flagged)
        return first.changed(builder=builder, states=states, fills=fills)

    def _state(self, key: str, table: ColumnTable) -> States:
        """What a factor learns from some rows."""
        factor, states = self.factors[key], new_states()
        known = table.without(table.missing_in(factor.required))
        if not len(known):
            return self.first.states[key]
        factor.evaluate(known, states)
        return states

    def _counts(self, key: str, rows: Rows, which: Any = slice(None)) -> Array:
        codes = fixed_column(rows, key)[which]
        return np.bincount(codes[codes >= 0], minlength=len(self.factors[key].levels or ()))

    def _levels(self, rows: Rows, which: Any, min_count: int) -> dict[str, Array]:
        """For each categorical that loses a level, the levels that it keeps."""
        enough = {key: self._counts(key, rows, which) >= min_count for key in self.categoricals}
        return {key: np.flatnonzero(mask) for key, mask in enough.items() if not mask.all()}

    def _missing_masks(self, rows: Rows) -> list[tuple[Hashable, Array]]:
        return [(label, is_missing(raw_column(rows, label))) for label in self.builder.flagged]

    def averaging_absent_levels(self, rows: Rows, which: Array) -> Encoder:
        return self.first.changed(builder=self.builder.averaging(self._levels(rows, which, 1)))

    def lacks_a_level(self, rows: Rows, which: Array) -> bool:
        return self.relearns_levels and bool(self._levels(rows, which, 1))

    def _lone_levels(self, rows: Rows, of: Rows) -> list[Array]:
        """For each level or blank that only one of `rows` has: which rows of `of` have it."""
        if not self.relearns_levels:
            return []
        found = []
        for key in self.categoricals:
            lone = np.flatnonzero(self._counts(key, rows) == 1)
            if len(lone):
                codes = fixed_column(of, key)
                found.append(np.where(np.isin(codes, lone), codes, -1))
        pairs = zip(self._missing_masks(rows), self._missing_masks(of), strict=True)
        return found + [theirs for (_, ours), (_, theirs) in pairs if ours.sum() == 1]

    def _quantiles(self, rows: Rows) -> Iterator[tuple[str, Array, list[Quantiles]]]:
        """For each factor that learns: the rows that it uses, and the quantiles that it takes."""
        for key in self.learning:
            factor, states = self.factors[key], defaultdict[int, Any](RecordingState)
            table = raw_table(factor, rows)
            known = all_but(table.missing_in(factor.required), len(table))
            if known.any():
                factor.evaluate(table.where(known), states)
            yield key, known, [asked for state in states.values() for asked in state.asked.values()]

    def _knots_without(self, rows: Rows) -> dict[str, list[Array]]:
        """For each factor that learns: keys shared by the rows whose removal has one effect."""
        return {
            key: [_for_all_rows(values, known) for request in asked for values in request.without()]
            for key, known, asked in self._quantiles(rows)
        }

    def _knots_with(self, rows: Rows, new: Rows) -> dict[str, list[Array]]:
        keys = {}
        for (*_, old), (key, known, asked) in zip(*map(self._quantiles, (rows, new)), strict=True):
            keys[key] = [known]
            for before, added in zip(old or asked, asked, strict=False):
                moved = before.adding(added.x) if old else [added.x]
                keys[key] += [_for_all_rows(values, known) for values in moved]
        return keys

    def same_without(self, rows: Rows) -> Array | None:
        if not self.knows_shared_designs:
            return None
        keys = [*self._medians_without(rows).values()]
        keys += itertools.chain(*self._knots_without(rows).values())
        return _design_numbers(keys + self._lone_levels(rows, rows), len(rows))

    def same_with(self, rows: Rows, new: Rows) -> Array | None:
        if not self.knows_shared_designs:
            return None
        keys = [*self._medians_with(rows, new).values()]
        keys += itertools.chain(*self._knots_with(rows, new).values())
        return _design_numbers(keys + self._lone_levels(rows, new), len(new))

    def changes_levels(self, rows: Rows, of: Rows) -> Array:
        found = [v if v.dtype == bool else v >= 0 for v in self._lone_levels(rows, of)]
        return np.any([np.zeros(len(of), bool), *found], axis=0)

    def moving_without(self, rows: Rows) -> MovingColumns | None:
        def state(key: str, i: int) -> States:
            return self._state(key, raw_table(self.factors[key], rows, np.arange(len(rows)) != i))

        medians = self._medians_without(rows)
        return self._moving(self.learn(rows), self._knots_without(rows), medians, state, len(rows))

    def moving_with(self, rows: Rows, new: Rows) -> MovingColumns | None:
        def state(key: str, i: int) -> States:
            labels = self.factors[key].expression.labels
            both = {k: np.append(raw_column(rows, k), raw_column(new, k)[i]) for k in labels}
            return self._state(key, ColumnTable.of(both, len(rows) + 1))

        knots, medians = self._knots_with(rows, new), self._medians_with(rows, new)
        return self._moving(self.learn(rows, min_count=2), knots, medians, state, len(new))

    def new_forms(self, rows: Rows, new: Rows) -> Array:
        knots, medians = self._knots_with(rows, new), self._medians_with(rows, new)
        added = np.zeros(len(new), int)
        for key, form in self._forms(knots, medians, len(new)).items():
            width = sum(term.width for term in self.builder.terms if key in term.keys)
            added[np.unique(form, return_index=True)[1]] += width
        return added

    def _medians_without(self, rows: Rows) -> dict[Hashable, Array]:
        """The medians that fill some missing value, with each row left out in turn."""
        return {
            label: medians_without(raw_column(rows, label), median)
            for label, median in self.first.fills.items()
            if label not in self.complete_columns
        }

    def _medians_with(self, rows: Rows, new: Rows) -> dict[Hashable, Array]:
        """The same, with each new row added in turn."""
        return {
            label: medians_with(raw_column(rows, label), raw_column(new, label), median)
            for label, median in self.first.fills.items()
            if label not in self.complete_columns
        }

    def _forms(
        self, knots: dict[str, list[Array]], medians: dict[Hashable, Array], count: int
    ) -> dict[str, Array]:
        """For each factor that can move, number the refits, alike where it learns the same."""
        forms = {}
        for key, factor in self.factors.items():
            fills = [medians[k] for k in factor.required if k in medians and factor.is_rebuilt]
            if fills or key in knots:
                forms[key] = combinations(fills + knots.get(key, []), count)
        return forms

    def _moving(
        self,
        encoder: Encoder,
        knots: dict[str, list[Array]],
        medians: dict[Hashable, Array],
        state: Callable[[str, int], States],
        count: int,
    ) -> MovingColumns | None:
        assert isinstance(encoder, FormulaEncoder)
        forms = self._forms(knots, medians, count)
        if any(self.factors[key].levels or key in self.builder.offsets for key in forms):
            return None

        def encoder_of(key: str, i: int) -> FormulaEncoder:
            states = encoder.states | ({key: state(key, i)} if key in knots else {})
            fills = {**encoder.fills, **{k: values[i] for k, values in medians.items()}}
            return encoder.changed(states=states, fills=fills)

        return moving_columns(encoder, forms, encoder_of, count)

    def predictor_values(self, rows: Rows) -> list[Array]:
        if not rows.inputs:
            return super().predictor_values(rows)
        values = dict(rows.inputs)
        for key in self.categoricals:  # a lone level has a code only if it was in training
            codes, common = values[f"{key}.0"], self._counts(key, rows) > 1
            ranks = np.where(common, np.cumsum(common), UNSEEN)
            values[f"{key}.0"] = np.where(codes < 0, codes, ranks[np.maximum(codes, 0)])
        return list(values.values())


def _for_all_rows(values: Array, known: Array) -> Array:
    """Keys of the `known` rows in their places. The rows with a missing value all share another."""
    placed = np.full(len(known), np.inf)
    placed[known] = values
    return placed


def _design_numbers(keys: list[Array], count: int) -> Array:
    return combinations(keys, count) if keys else np.full(count, -1)


# The columns of X that differ among some refits, each built once in every form that it takes.
#
# A factor's form is what a refit has learned of it, such as one set of knots.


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
