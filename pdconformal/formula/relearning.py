"""What each refit learns again about the formula: knots, scales, levels and imputed medians.

This is the formula's side of `core/terms.py`, which documents each method.
"""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from pdconformal.core.rows import UNSEEN, Array, Rows, combinations
from pdconformal.core.terms import Encoder, MovingColumns, Terms
from pdconformal.errors import ConformalError
from pdconformal.formula import gaps
from pdconformal.formula.expression import States
from pdconformal.formula.factor import Data, Factor, new_states, selection, take
from pdconformal.formula.matrix import Encoded, MatrixBuilder
from pdconformal.formula.moving_columns import FactorForms, moving_columns
from pdconformal.formula.quantiles import Quantiles, Recorder

Inputs = Mapping[str, Array]


def _input(label: Hashable) -> str:
    return f"column {label!r}"


def _data(factor: Factor, inputs: Inputs, which: Any = slice(None)) -> Data:
    return {label: inputs[_input(label)][which] for label in factor.expression.labels}


class FormulaEncoder(Encoder):
    """`Rows.inputs` has the columns of the factors that learn or fill, and the others' values."""

    def __init__(
        self, builder: MatrixBuilder, states: dict[str, States], fills: Mapping[Hashable, Any]
    ) -> None:
        self.builder, self.states, self.fills = builder, states, fills
        self.first = self  # the encoder of all the training rows

    def changed(self, **parts: Any) -> FormulaEncoder:
        other = copy.copy(self)
        vars(other).update(parts)
        return other

    def inputs(self, data: Data, encoded: Encoded) -> dict[str, Array]:
        """All that a refit needs of some rows."""
        factors, inputs = self.builder.factors, dict[str, Array]()
        if not any(f.is_rebuilt or f.levels is not None for f in factors.values()):
            return {}
        for key, factor in factors.items():
            if factor.is_rebuilt:
                inputs |= {_input(k): np.asarray(data[k]) for k in factor.expression.labels}
            else:
                inputs |= {f"{key}.{j}": values for j, values in enumerate(encoded[key])}
        return inputs

    def __call__(self, rows: Rows) -> Rows:
        if self.same_as(self.first):
            return rows
        encoded = {key: self.columns(key, rows) for key in self.builder.factors}
        missing = {label: gaps.is_gap(rows.inputs[_input(label)]) for label in self.builder.imputed}
        return replace(rows, **self.builder.assemble(encoded, missing, len(rows)))

    def columns(self, key: str, rows: Rows) -> list[Array]:
        """One factor's numbers, or its codes."""
        factor = self.builder.factors[key]
        if factor.is_rebuilt:
            return self._rebuilt(key, _data(factor, rows.inputs))
        return [rows.inputs[f"{key}.{j}"] for j in range(factor.width or 1)]

    def _rebuilt(self, key: str, data: Data) -> list[Array]:
        factor = self.builder.factors[key]
        found = factor.encode_rows(data, self.states[key], self.fills)
        if found.undefined.any():
            raise ConformalError(
                f"{factor.name} is infinite or undefined for some rows once it is learned "
                "again from part of the data. Give it fixed numbers, or change the term."
            )
        return found.columns

    def same_as(self, other: Encoder) -> bool:
        assert isinstance(other, FormulaEncoder)
        return self is other or (
            self.builder.choices == other.builder.choices
            and all(state is other.states[key] for key, state in self.states.items())
            and all(np.array_equal(fill, other.fills[k]) for k, fill in self.fills.items())
        )

    def refilled(self, fills: Mapping[Hashable, Any]) -> Encoder:
        return self.changed(fills={**self.fills, **fills})

    def fill_change(self, name: Hashable, fills: Array) -> Array:
        change = np.zeros((len(fills), len(self.builder.layout.names)))
        for key, run, scale in self.builder.main_effects_of(name):
            values = np.transpose(self._rebuilt(key, {name: np.append(fills, self.fills[name])}))
            change[:, run] = scale * (values[:-1] - values[-1])
        return change


class FormulaTerms(Terms):
    first: FormulaEncoder

    def __init__(self, first: FormulaEncoder, n: int) -> None:
        self.first, self.n, self.builder = first, n, first.builder
        self.factors = factors = first.builder.factors
        self.complete_columns = tuple(k for k in first.fills if k not in self.builder.flagged)
        #: The categoricals whose levels come from the rows. Bins that move in a refit all stay.
        self.categoricals = {k: f for k, f in factors.items() if f.levels and not f.learns}
        self.level_factors = tuple(self.builder.titles[key] for key in self.categoricals)
        self.relearns_levels = bool(self.categoricals or self.builder.flagged)
        self._relearn([key for key, factor in factors.items() if factor.learns])

    def _relearn(self, keys: list[str]) -> None:
        self.learning = keys
        self.learns = bool(keys or self.first.fills)
        self.has_classes = all(self.factors[key].learns_only_quantiles for key in keys)
        self.has_rescaling = any(map(self._is_rescaling, keys))

    def _is_rescaling(self, key: str) -> bool:
        terms = self.builder.terms
        absorbed = all(term - {key} in terms for term in terms if key in term)
        return absorbed and self.factors[key].is_rescaling(self.first.states[key])

    def with_fixed_rescaling(self) -> Self:
        other = copy.copy(self)
        other._relearn([key for key in self.learning if not self._is_rescaling(key)])
        return other

    def with_fixed_standardising(self) -> Self:
        other, builder, found = copy.copy(self), self.builder, {}
        for key in self.learning:
            factor, terms = self.factors[key], [term for term in builder.terms if key in term]
            has_gaps = any(label in builder.flagged for label in factor.expression.labels)
            if terms == [{key}] and not has_gaps and set(builder.scales) == {1}:
                found[key] = factor.standardising_ddof(self.first.states[key])
        fixed = {key: ddof for key, ddof in found.items() if ddof is not None}
        other.standardised = {builder.titles[key]: ddof for key, ddof in fixed.items()}
        other._relearn([key for key in self.learning if key not in fixed])
        return other

    def with_fixed_levels(self) -> Self:
        parts = (part for term in self.builder.layout.terms for part in term)
        if any(part.width < len(part.levels) - 1 for part in parts):  # some contrasts are left out
            return self
        other = copy.copy(self)
        other.relearns_levels = False
        other.additive_columns = {
            label: column
            for label, column in self.builder.additive_gap_columns().items()
            if label in self.first.fills
        }
        return other

    def learn(self, rows: Rows, which: Array | None = None, min_count: int = 1) -> Encoder:
        first, inputs = self.first, rows.inputs
        if not (self.learns or self.relearns_levels):
            return first
        if which is None and min_count == 1 and np.array_equal(rows.id, np.arange(self.n)):
            return first
        chosen = slice(None) if which is None else which
        states = first.states | {key: self._state(key, inputs, chosen) for key in self.learning}
        fills = {k: gaps.median(inputs[_input(k)][chosen], v) for k, v in first.fills.items()}
        builder = self.builder
        if self.relearns_levels:
            flagged = [k for k, gap in self._flags(inputs) if gap[chosen].sum() >= min_count]
            builder = builder.with_levels(self._levels(inputs, chosen, min_count), flagged)
        return first.changed(builder=builder, states=states, fills=fills)

    def _state(self, key: str, inputs: Inputs, which: Any) -> States:
        factor, states = self.factors[key], new_states()
        data = _data(factor, inputs, which)
        if not (known := ~factor.gaps(data)).any():
            return self.first.states[key]
        factor.evaluate(take(data, selection(known)), states)
        return states

    def _counts(self, key: str, inputs: Inputs, which: Any = slice(None)) -> Array:
        codes = inputs[f"{key}.0"][which]
        return np.bincount(codes[codes >= 0], minlength=len(self.factors[key].levels or ()))

    def _levels(self, inputs: Inputs, which: Any, min_count: int) -> dict[str, Array]:
        """For each categorical that loses a level, the levels that it keeps."""
        enough = {key: self._counts(key, inputs, which) >= min_count for key in self.categoricals}
        return {key: np.flatnonzero(mask) for key, mask in enough.items() if not mask.all()}

    def _flags(self, inputs: Inputs) -> list[tuple[Hashable, Array]]:
        return [(label, gaps.is_gap(inputs[_input(label)])) for label in self.builder.flagged]

    def averaging_absent_levels(self, rows: Rows, which: Array) -> Encoder:
        return self.first.changed(
            builder=self.builder.averaging(self._levels(rows.inputs, which, 1))
        )

    def lacks_a_level(self, rows: Rows, which: Array) -> bool:
        return self.relearns_levels and bool(self._levels(rows.inputs, which, 1))

    def _lone_levels(self, rows: Rows, of: Rows) -> list[Array]:
        """For each factor with a level or gap that one of `rows` has alone: who in `of` has it."""
        if not self.relearns_levels:
            return []
        found = []
        for key in self.categoricals:
            if len(lone := np.flatnonzero(self._counts(key, rows.inputs) == 1)):
                codes = of.inputs[f"{key}.0"]
                found.append(np.where(np.isin(codes, lone), codes, -1))
        pairs = zip(self._flags(rows.inputs), self._flags(of.inputs), strict=True)
        return found + [theirs for (_, ours), (_, theirs) in pairs if ours.sum() == 1]

    def _quantiles(self, rows: Rows) -> Iterator[tuple[str, Array, list[Quantiles]]]:
        """For each factor that learns: the rows that teach it, and the quantiles that it takes."""
        for key in self.learning:
            factor, states = self.factors[key], defaultdict[int, Any](Recorder)
            data = _data(factor, rows.inputs)
            if (known := ~factor.gaps(data)).any():
                factor.evaluate(take(data, selection(known)), states)
            yield key, known, [asked for state in states.values() for asked in state.asked.values()]

    def _knots_without(self, rows: Rows) -> dict[str, list[Array]]:
        """For each factor that learns: keys that agree where leaving out a row teaches the same."""
        return {
            key: [_placed(values, known) for request in asked for values in request.without()]
            for key, known, asked in self._quantiles(rows)
        }

    def _knots_with(self, rows: Rows, new: Rows) -> dict[str, list[Array]]:
        keys = {}
        for (*_, old), (key, known, asked) in zip(*map(self._quantiles, (rows, new)), strict=True):
            keys[key] = [known]
            for before, added in zip(old or asked, asked, strict=False):
                moved = before.adding(added.x) if old else [added.x]
                keys[key] += [_placed(values, known) for values in moved]
        return keys

    def same_without(self, rows: Rows, ignore: Collection[Hashable] = ()) -> Array | None:
        if not self.has_classes:
            return None
        keys = [self.medians_without(k, rows) for k in self.first.fills if k not in ignore]
        keys += itertools.chain(*self._knots_without(rows).values())
        return _classes(keys + self._lone_levels(rows, rows), len(rows))

    def same_with(self, rows: Rows, new: Rows, ignore: Collection[Hashable] = ()) -> Array | None:
        if not self.has_classes:
            return None
        keys = [self.medians_with(k, rows, new) for k in self.first.fills if k not in ignore]
        keys += itertools.chain(*self._knots_with(rows, new).values())
        return _classes(keys + self._lone_levels(rows, new), len(new))

    def changes_levels(self, rows: Rows, of: Rows) -> Array:
        found = [v if v.dtype == bool else v >= 0 for v in self._lone_levels(rows, of)]
        return np.any([np.zeros(len(of), bool), *found], axis=0)

    def moving_without(self, rows: Rows) -> MovingColumns | None:
        def state(key: str, i: int) -> States:
            return self._state(key, rows.inputs, np.arange(len(rows)) != i)

        medians = {k: self.medians_without(k, rows) for k in self.first.fills}
        return self._moving(self.learn(rows), self._knots_without(rows), medians, state, len(rows))

    def moving_with(self, rows: Rows, new: Rows) -> MovingColumns | None:
        def state(key: str, i: int) -> States:
            names = map(_input, self.factors[key].expression.labels)
            both = {name: np.append(rows.inputs[name], new.inputs[name][i]) for name in names}
            return self._state(key, both, slice(None))

        knots, medians = self._knots_with(rows, new), self._medians_with(rows, new)
        return self._moving(self.learn(rows, min_count=2), knots, medians, state, len(new))

    def new_forms(self, rows: Rows, new: Rows) -> Array:
        knots, medians = self._knots_with(rows, new), self._medians_with(rows, new)
        added = np.zeros(len(new), int)
        for key, form in self._forms(knots, medians, len(new)).items():
            width = sum(r.stop - r.start for keys, r in self.builder.term_columns() if key in keys)
            added[np.unique(form, return_index=True)[1]] += width
        return added

    def _medians_with(self, rows: Rows, new: Rows) -> dict[Hashable, Array]:
        """Those that fill some training row's gap. A new row with a gap moves no median."""
        gappy = (k for k in self.first.fills if k not in self.complete_columns)
        return {k: self.medians_with(k, rows, new) for k in gappy}

    def _forms(
        self, knots: dict[str, list[Array]], medians: dict[Hashable, Array], count: int
    ) -> dict[str, Array]:
        """For each factor that can move, number the refits that teach it the same thing."""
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

        def taught(key: str, i: int) -> FormulaEncoder:
            """An encoder that has what refit i learns of this factor."""
            states = encoder.states | ({key: state(key, i)} if key in knots else {})
            fills = {**encoder.fills, **{k: values[i] for k, values in medians.items()}}
            return encoder.changed(states=states, fills=fills)

        factors = {
            key: FactorForms(np.zeros(count, int), [partial(encoder.columns, key)])
            for key in self.factors.keys() - forms.keys()
        }
        for key, form in forms.items():
            examples = np.unique(form, return_index=True)[1]
            factors[key] = FactorForms(
                form, [partial(taught(key, i).columns, key) for i in examples]
            )
        return moving_columns(encoder, encoder.builder, factors, forms.keys())

    def gaps(self, name: Hashable, rows: Rows) -> Array:
        return np.isnan(rows.inputs[_input(name)])

    def medians_without(self, name: Hashable, rows: Rows) -> Array:
        return gaps.medians_without(rows.inputs[_input(name)], self.first.fills[name])

    def medians_with(self, name: Hashable, rows: Rows, new: Rows) -> Array:
        x, added = rows.inputs[_input(name)], new.inputs[_input(name)]
        return gaps.medians_with(x, added, self.first.fills[name])

    def predictor_values(self, rows: Rows) -> list[Array]:
        if not rows.inputs:
            return super().predictor_values(rows)
        values = dict(rows.inputs)
        for key in self.categoricals:  # a lone level has a code only if it was in training
            codes, common = values[f"{key}.0"], self._counts(key, rows.inputs) > 1
            ranks = np.where(common, np.cumsum(common), UNSEEN)
            values[f"{key}.0"] = np.where(codes < 0, codes, ranks[np.maximum(codes, 0)])
        return list(values.values())


def _placed(values: Array, known: Array) -> Array:
    placed = np.full(len(known), np.inf)
    placed[known] = values
    return placed


def _classes(keys: list[Array], count: int) -> Array:
    return combinations(keys, count) if keys else np.full(count, -1)
