"""`Design`: a formula and its training frame, ready to turn any frame into `Rows`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows, placed
from pdconformal.errors import ConformalError, listing
from pdconformal.formula.classes import fingerprints
from pdconformal.formula.columns import Column, is_missing
from pdconformal.formula.encoder import FormulaEncoder, encode_new_rows
from pdconformal.formula.expression import Expression, States, new_states
from pdconformal.formula.factor import Factor, is_undefined
from pdconformal.formula.levels import (
    FIRST_ROWS,
    check_level_count,
    check_text_levels,
    warn_of_levels,
)
from pdconformal.formula.matrix import Encoded, MatrixBuilder
from pdconformal.formula.names import Scope, check_has_columns, column
from pdconformal.formula.relearning import FormulaTerms
from pdconformal.formula.response import LeftSide, Response
from pdconformal.formula.table import (
    ColumnTable,
    MissingRule,
    check_rows_lost,
    describe_missing,
    median_of,
    selection,
)
from pdconformal.formula.terms import ParsedFormula, Term, parse
from pdconformal.formula.text import quoted


@dataclass(frozen=True, eq=False)
class EncodedFrame:
    """A frame as arrays. Only its usable rows are in `rows`."""

    usable: Array
    rows: Rows
    observed: Array | None  # the response of every row, in the units of the bounds
    _: KW_ONLY
    # Of the predictors with missing values.
    missing_counts: dict[Hashable, int] = field(default_factory=dict)
    unseen_levels: dict[str, list[Hashable]] = field(default_factory=dict)  # by factor
    undefined: dict[str, Array] = field(default_factory=dict)  # by term: a mask of its failures

    def rows_among(self, usable: Array) -> Rows:
        """`rows`, cut down to a mask of the frame's rows."""
        return self.rows[selection(usable[self.usable])]

    def without(self, failures: Mapping[str, Array]) -> Self:
        """Less the rows for which some terms fail, given by masks of `rows`."""
        undefined = {k: placed(v, self.usable, False) for k, v in failures.items() if v.any()}
        usable = self.usable & ~np.any([*undefined.values()], axis=0)
        rows = self.rows_among(usable)
        return replace(self, usable=usable, rows=rows, undefined=self.undefined | undefined)


class Design:
    """A formula, with what it has learned from the training rows.

    Those are the rows of `frame` with a response, where `keep` is True and `missing` allows.
    `namespace` holds the caller's variables, and `.` leaves out the columns in `reserved`.
    A column in `uncoded` gets no dummies where it is a term by itself. Under
    `MissingRule.PASS_SOME`, a row is dropped for a missing value in a factor or column that
    `never_missing` names.
    """

    def __init__(
        self,
        formula: str,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        *,
        reserved: Collection[Hashable] = (),
        keep: Array | None = None,
        missing: MissingRule = MissingRule.DROP,
        never_missing: Collection[str] = (),
        uncoded: Collection[Hashable] = (),
        left_side: Callable[[Expression, pd.DataFrame], LeftSide] = LeftSide,
    ) -> None:
        scope, self.missing = Scope(frame, namespace), missing
        keep = np.ones(len(frame), bool) if keep is None else np.asarray(keep, dtype=bool)
        empty = [k for k, values in frame.items() if missing.keeps_rows and values.isna().all()]
        with np.errstate(all="ignore"):  # a value such as log(0) is looked for afterwards
            parsed = parse(formula, scope, [*reserved, *empty])
            self.captured, self.named = scope.captured, list(scope.named)
            self.dot, self.row_numbers = parsed.dot, parsed.row_numbers
            self.empty_columns = empty if parsed.by_dot else []
            self.left, self.left_side = left_side(parsed.response, frame), parsed.response.text
            self._terms = [_as_written(term, parsed) for term in parsed.terms]
            table = self._learn_columns(frame, parsed, keep, uncoded)
            #: The columns in which a missing value costs a row its place.
            self._never_missing = {
                label
                for factor in self._factors.values()
                if not missing.keeps_rows
                or (factor.expression.is_offset and not factor.imputes)
                or not {factor.name, *map(str, factor.required)}.isdisjoint(never_missing)
                for label in factor.required
            }
            #: The rows that can be predicted, and those among them that have a response.
            self.complete = self._complete(table, {}) & keep
            y, observed = self.left.read(frame, training=self.complete)
            self.trained = self.complete & ~np.isnan(y)
            self._check_enough_rows(frame, keep & ~np.isnan(y), table)
            trained = table.where(self.trained)
            self._complete_columns = [k for k in self.columns if trained.has([k]).all()]
            rows = self._train(parsed, trained, y[self.trained], frame.index[self.trained])
        self.training = EncodedFrame(
            self.trained, rows, observed, missing_counts=self._missing_counts(table)
        )

    @property
    def response(self) -> Response:
        return self.left.response

    @property
    def predictors(self) -> dict[Hashable, str]:
        """Each column on the right-hand side: "numeric", "categorical" or "date"."""
        kinds = {"number": "numeric", "duration": "numeric", "date": "date"}
        return {label: kinds.get(c.kind, "categorical") for label, c in self.columns.items()}

    def formula_without(self, labels: Collection[Hashable]) -> str:
        """The formula in full, less every term that uses one of these columns."""
        kept = [text for text, uses in self._terms if uses.isdisjoint(labels) and text != "1"]
        # Without an intercept, the dummies of a categorical may stand in for one.
        has_constant = self.training.rows.layout.intercept
        if not has_constant:
            X = np.nan_to_num(self.training.rows.X)
            has_constant = np.allclose(X @ np.linalg.lstsq(X, np.ones(len(X)), rcond=None)[0], 1)
        if not has_constant and all(text.startswith("offset(") for text in kept):
            raise ConformalError(
                f"Without {listing(labels)} nothing is left to fit. Give the formula an intercept."
            )
        kept.insert(0, "1" if has_constant else "0")
        is_column = not (self.response.derived or self.response.steps)
        left = quoted(self.response.label) if is_column else self.left_side
        return f"{left} ~ {' + '.join(kept)}"

    def read(self, frame: pd.DataFrame) -> EncodedFrame:
        """Other rows, read as the training rows were. One that cannot be computed is unusable."""
        encoder = self.terms.first
        with np.errstate(all="ignore"):
            check_has_columns(frame, self.columns)
            whole = ColumnTable.read(frame, self.columns)
            if all(label in frame.columns for label in self.response.columns):
                y, observed = self.left.read(frame)
            else:
                y, observed = np.full(len(frame), np.nan), None
            usable = self._complete(whole, encoder.states)
            table, encoded, unseen = whole.where(usable), {}, {}
            failed: dict[str, Array] = {}
            for key, factor in self._factors.items():
                found = encode_new_rows(factor, table, encoder.states[key], encoder.fills)
                encoded[key] = found.columns
                failed[factor.name] = failed.get(factor.name, False) | found.undefined
                if found.unseen:
                    unseen[factor.name] = found.unseen
            rows = self._rows(table, encoded, y[usable], np.full(len(table), -1))
        rows = replace(rows, newly_missing=table.missing(self._complete_columns))
        counts = self._missing_counts(whole)
        result = EncodedFrame(usable, rows, observed, missing_counts=counts, unseen_levels=unseen)
        result = result.without(failed)
        return result.without(_overflows(result.rows))

    def response_of(self, frame: pd.DataFrame) -> Array:
        """The left-hand side in any frame, on the model's scale."""
        with np.errstate(all="ignore"):
            return self.left.read(frame)[0]

    def _learn_columns(
        self, frame: pd.DataFrame, parsed: ParsedFormula, keep: Array, uncoded: Collection[Hashable]
    ) -> ColumnTable:
        """Find what each predictor's column holds, and make the factors."""
        expressions = parsed.factors
        crossed = {key for term in parsed.terms if len(term.factors) > 1 for key in term.factors}
        alone = {k: e.labels[0] for k, e in expressions.items() if e.is_column and k not in crossed}
        uncoded_keys = {key: label for key, label in alone.items() if label in uncoded}
        self.uncoded = list(uncoded_keys.values())
        labels = dict.fromkeys(label for e in expressions.values() for label in e.labels)
        if len(frame) > 2 * FIRST_ROWS:
            for label in [*self.response.columns, *(() if self.missing.keeps_rows else labels)]:
                keep = keep & column(frame, label).notna().to_numpy()
            for key, e in expressions.items():
                if (e.is_column or e.is_plain_factor) and key not in uncoded_keys:
                    [label] = e.labels
                    check_level_count(
                        e, column(frame, label)[selection(keep)], label in parsed.by_dot
                    )
        as_values = {k for e in expressions.values() for k in e.labels if k not in e.as_factor}
        self.columns: dict[Hashable, Column] = {}
        values = {}
        for label in labels:
            series = column(frame, label)
            self.columns[label], values[label] = Column.learn(series, label not in as_values)
        self._factors = {
            key: Factor(
                expression, self.columns, self.missing is MissingRule.IMPUTE, key in uncoded_keys
            )
            for key, expression in expressions.items()
        }
        return ColumnTable(values, len(frame))

    def _complete(self, table: ColumnTable, states: Mapping[str, States]) -> Array:
        """The rows with no missing value but those that are filled, or left to the model."""
        complete = table.has(self._never_missing)
        for key, factor in self._factors.items():  # a term such as is.na(x) may not fill them all
            lacking = ~table.has(factor.expression.columns_it_fills)
            if lacking.any():
                tried = complete & table.has(factor.required)
                values = factor.evaluate(table.where(tried), states.get(key, new_states()))
                complete[tried] = ~(lacking[tried] & is_undefined(values))
        return complete

    def _missing_counts(self, table: ColumnTable) -> dict[Hashable, int]:
        required = (label for factor in self._factors.values() for label in factor.required)
        return {label: int(mask.sum()) for label, mask in table.missing(required).items()}

    def _check_enough_rows(self, frame: pd.DataFrame, offered: Array, table: ColumnTable) -> None:
        """`offered` marks the rows that would be trained on if they lacked no predictor."""
        if not len(frame):
            raise ConformalError("The frame has no rows to train on.")
        lost = int(offered.sum() - self.trained.sum())
        if lost and self.missing in (MissingRule.DROP_FEW, MissingRule.PASS_SOME):
            counts = self._missing_counts(table.where(offered))
            counts = {k: count for k, count in counts.items() if k in self._never_missing}
            check_rows_lost(lost, int(offered.sum()), counts)
        if not self.trained.any():
            missing = {k: frame[k].isna().sum() for k in [*self.response.columns, *self.columns]}
            where = describe_missing({label: count for label, count in missing.items() if count})
            message = (
                f"None of the {len(frame):,} rows is complete, so there is nothing to train on."
            )
            if where:
                message += f" The missing values are in {where}. Fill them in, or leave them out."
            raise ConformalError(message)

    def _train(self, parsed: ParsedFormula, table: ColumnTable, y: Array, index: pd.Index) -> Rows:
        """Learn the levels, knots, scales and medians from the training rows, and encode them."""
        factors, encoded = self._factors, {}
        states = {key: factor.learn(table) for key, factor in factors.items()}
        imputed = [
            *dict.fromkeys(k for f in factors.values() if f.fills_missing for k in f.required)
        ]
        fills = {
            k: median_of(table[k], np.nan) for k in imputed if not self.columns[k].is_categorical
        }
        for key, factor in factors.items():
            encoded[key], _, undefined = factor.encode(table, states[key], fills)
            factor.check_defined(undefined, index)
            check_text_levels(factor, table, parsed.by_dot)
        builder = MatrixBuilder(parsed.terms, factors, imputed, [*table.missing(imputed)])
        self.terms = FormulaTerms(FormulaEncoder(builder, states, fills), len(table))
        rows = self._rows(table, encoded, y, np.arange(len(table)))
        overflows = _overflows(rows)
        if overflows:
            raise ConformalError(f"{[*overflows][0]} is too large to compute. Rescale its columns.")
        for factor in factors.values():
            warn_of_levels(factor)
        return rows

    def _rows(self, table: ColumnTable, encoded: Encoded, y: Array, id: Array) -> Rows:
        encoder = self.terms.first
        missing = {label: is_missing(table[label]) for label in encoder.builder.imputed}
        fields = encoder.builder.assemble(encoded, missing, len(y))
        if self.response.classes:
            fields["fingerprint"] = fingerprints(table)
        return Rows(y=y, id=id, inputs=encoder.inputs(table, encoded), **fields)


def _overflows(rows: Rows) -> dict[str, Array]:
    """The interactions that are infinite in some rows, with a mask of those rows."""
    found = {}
    for parts, run in rows.layout.runs():
        if len(parts) > 1 and np.isinf(rows.X[:, run]).any():
            found[":".join(part.name for part in parts)] = np.isinf(rows.X[:, run]).any(axis=1)
    return found


def _as_written(term: Term, parsed: ParsedFormula) -> tuple[str, set[Hashable]]:
    """A term's text, and the columns that it uses."""
    factors = [parsed.factors[key] for key in term.factors]
    texts = [quoted(f.labels[0]) if f.is_column else f.text for f in factors]
    # Brackets would group terms, so an expression such as (x > 3) goes inside I().
    texts = [f"I{text}" if text.startswith("(") and text.endswith(")") else text for text in texts]
    return ":".join(texts) or "1", {label for factor in factors for label in factor.labels}
