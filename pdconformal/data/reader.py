"""`Reader`: from a user's frames to `Rows`, with weights and groups beside the formula's arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.data.matching import match_training_rows
from pdconformal.data.option_columns import (
    Clusters,
    Groups,
    ShiftFunction,
    Weights,
    check_column_name,
    group_columns,
)
from pdconformal.data.user_splits import FrameSplitResolver
from pdconformal.errors import ConformalError
from pdconformal.formula import Design, column
from pdconformal.formula.classes import LabelSide, read_left_side
from pdconformal.formula.design import EncodedFrame
from pdconformal.formula.misread_files import index_holds_data, is_shifted, shifted_error
from pdconformal.formula.response import LeftSide
from pdconformal.formula.table import MissingRule
from pdconformal.formula.terms import split_sides


class Reader:
    """Learns from the training frame how to read it, and any other frame, in the same way.

    A study trains on only a `subset` of the frame's rows, while the user's splits refer to all.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        formula: str,
        namespace: Mapping[str, Any],
        *,
        by: Any,
        cluster: Any,
        shift: Any,
        sample_weight: Any,
        missing: MissingRule,
        never_missing: Collection[str],
        uncoded: Collection[Hashable],
        spread_formula: str | None,
        reserved: Collection[Hashable],
        new_weights: bool,
        subset: Array | None,
        left_side: Callable[..., LeftSide],
    ) -> None:
        # A copy, since later edits by the user must not show through.
        self.whole_frame = frame = frame.copy() if subset is None else frame
        self.frame = frame = frame if subset is None else frame.iloc[subset]
        self.subset, self.new_weights = subset, new_weights
        self.group_columns = [] if by is None else group_columns(by, frame)
        self.weights = None if sample_weight is None else Weights(sample_weight, "sample_weight")
        self.shift: Weights | None = None
        if callable(shift):
            self.shift = ShiftFunction(shift)
        elif shift is not None:
            self.shift = Weights(shift, "shift", " or a function of the frame")
        self.weight_columns = [
            option.name
            for option in (self.weights, self.shift)
            if option and option.name is not None
        ]
        named = list(self.weight_columns)
        if cluster is not None:
            check_column_name(cluster, "cluster")
            named.append(cluster)
        # `by` may name a response with classes. A new row is then ranked in every class.
        self.within_classes = False
        if self.group_columns:
            left = read_left_side(formula, frame, namespace, left_side)
            label = left.response.label
            if isinstance(left, LabelSide) and label in self.group_columns:
                self.within_classes = True
                self.group_columns = [name for name in self.group_columns if name != label]
        self.groups = Groups(self.group_columns, missing.keeps_rows) if self.group_columns else None
        any_design = partial(
            Design,
            frame=frame,
            namespace=namespace,
            missing=missing,
            never_missing=never_missing,
            reserved=[*reserved, *named],
        )
        main_design = partial(any_design, formula, uncoded=uncoded, left_side=left_side)
        design = main_design(keep=self.groups.present(frame) if self.groups else None)
        self.spread: Design | None = None
        if spread_formula is not None:  # both formulas train on the rows that both can read
            text = f"{split_sides(formula)[0]} ~ {spread_formula.rpartition('~')[2]}"
            self.spread = any_design(text, keep=design.complete)
            if not np.array_equal(self.spread.complete, design.complete):
                design = main_design(keep=self.spread.complete)
        self.design = design
        self.n_missing_responses = design.complete.sum() - design.trained.sum()
        self.designs = [design, self.spread] if self.spread else [design]
        self.response_columns = [c for c in design.response.columns if c not in design.columns]
        self.option_columns = named + self.group_columns
        for name in self.response_columns:
            if name in self.option_columns:
                raise ConformalError(
                    f"{name!r} is the response, which a new row does not have yet, so it cannot "
                    "set by, cluster, shift or sample_weight. Use another column."
                )

        self.model_columns: Collection[Hashable] = design.uncoded
        self.setting_columns: Collection[Hashable] = ()
        if self.groups:
            self.groups.learn(frame, design.trained)
        self.clusters = None if cluster is None else Clusters(cluster, frame, design.trained)
        spread_rows = self.spread.training if self.spread else None
        self.training = self._batch(frame, design.training, spread_rows, weigh=True)
        rows = self.training.rows
        for option, values in ((self.weights, rows.weight), (self.shift, rows.ratio)):
            if option and values is not None and not values.any():
                raise ConformalError(
                    f"{option.title} is zero in every row. Give some rows a weight."
                )

    @property
    def by_names(self) -> list[Hashable]:
        """The columns of `by`, with the response if that is one."""
        return self.group_columns + ([self.design.response.label] if self.within_classes else [])

    @property
    def trained_at(self) -> Array:
        """The positions of the training rows in the frame."""
        return np.flatnonzero(self.design.trained)

    @property
    def captured(self) -> dict[str, Any]:
        """The caller's variables that the formulas use."""
        return {name: value for design in self.designs for name, value in design.captured.items()}

    def carry(self, names: Collection[Hashable], settings: Collection[Hashable] = ()) -> None:
        """Have these columns travel with the rows, as the user stored them, for the model.

        Only fitting needs the `settings`, so new rows may lack them.
        """
        self.model_columns = list(dict.fromkeys([*self.model_columns, *names, *settings]))
        self.setting_columns, rows = set(settings) - set(names), self.training.rows
        columns = self._model_columns(self.frame, self.training.usable)
        self.training = replace(self.training, rows=replace(rows, columns=columns))

    def resolver(self, seed: int) -> FrameSplitResolver:
        """What puts the user's masks, folds and resamples in terms of the training rows."""
        in_whole = self.trained_at if self.subset is None else self.subset[self.trained_at]
        observed = self.training.responses
        return FrameSplitResolver(self.whole_frame, in_whole, observed, seed, self.clusters)

    def read_without(self, positions: Array, labels: Sequence[Hashable]) -> Batch:
        """Some of the training rows, as if they were new and lacked these columns."""
        frame = self.frame.take(self.trained_at[positions])
        for label in labels:
            frame[label] = frame[label].mask(np.ones(len(frame), bool))
        return self.read(frame)

    @cached_property
    def own_rows(self) -> Batch:
        """The training frame itself, as rows to predict."""
        if not self.n_missing_responses:
            return self.training
        trained, batch = self.design.trained, self.read(self.frame)
        ids = np.where(trained, np.cumsum(trained) - 1, -1)[batch.usable]
        return replace(batch, rows=replace(batch.rows, id=ids))

    def new_rows(self, frame: pd.DataFrame) -> Batch:
        """A user's frame whose rows are all new, whatever their labels."""
        # An index that holds data is no sign of a fault if the training frame has one too.
        if is_shifted(frame) and (any(self.frame.index.names) or not index_holds_data(self.frame)):
            raise shifted_error(frame)
        return self.read(frame)

    def any_rows(self, frame: pd.DataFrame) -> Batch:
        """Rows among which there may be training rows, which are recognised."""
        batch, design = self.new_rows(frame), self.design
        columns = {**design.left.factor.columns, **design.columns}
        columns |= self.spread.columns if self.spread else {}
        has_clusters = self.clusters is not None and self.clusters.name in frame.columns
        ids, coincidences = match_training_rows(
            frame, batch, self.frame, self.training, columns, self.response_columns, has_clusters
        )
        return replace(batch, rows=replace(batch.rows, id=ids), n_coincidences=coincidences)

    def read(self, frame: pd.DataFrame) -> Batch:
        """Any rows, taken to be new."""
        spread = self.spread.read(frame) if self.spread else None
        return self._batch(frame, self.design.read(frame), spread, self.new_weights)

    def _batch(
        self, frame: pd.DataFrame, main: EncodedFrame, spread: EncodedFrame | None, weigh: bool
    ) -> Batch:
        usable = main.usable if spread is None else main.usable & spread.usable
        if self.groups:
            usable = usable & self.groups.present(frame)
        group, group_names = self.groups.read(frame, usable) if self.groups else (None, [])
        other, response, cluster = spread or main, self.response_columns, None
        if self.clusters:
            is_training = main is self.design.training
            cluster = self.clusters.codes if is_training else self.clusters.read(frame, usable)
        rows, other_rows = main.rows_among(usable), other.rows_among(usable)
        rows = replace(
            rows,
            spread=other_rows if spread else None,
            newly_missing=rows.newly_missing | other_rows.newly_missing,
            group=group,
            cluster=cluster,
            weight=self.weights.read(frame, usable, response) if self.weights and weigh else None,
            ratio=self.shift.read(frame, usable, response) if self.shift else None,
            columns=self._model_columns(frame, usable),
        )
        return Batch(
            usable,
            rows,
            main.observed,
            group_names,
            missing_counts=main.missing_counts | other.missing_counts,
            unseen_levels=main.unseen_levels | other.unseen_levels,
            undefined=main.undefined | other.undefined,
        )

    def _model_columns(self, frame: pd.DataFrame, usable: Array) -> dict[Hashable, Any]:
        return {
            label: np.full(usable.sum(), np.nan)
            if label in self.setting_columns and label not in frame and frame is not self.frame
            else column(frame, label, "The model").array[usable]
            for label in self.model_columns
        }
