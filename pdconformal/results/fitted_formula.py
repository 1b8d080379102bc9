"""`FittedFormula`: a predictor, with the reader that turns users' frames into its rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.runner import PredictionError
from pdconformal.data.batch import Batch
from pdconformal.data.frames import as_frame, has_labels
from pdconformal.data.reader import Reader
from pdconformal.errors import counted, listing, warn
from pdconformal.fitting.label_predictor import LabelPredictor, predictor_for
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.private_models import with_private_models
from pdconformal.fitting.setup import read_frame
from pdconformal.formula.capture import CloudPickled
from pdconformal.formula.classes import LabelSide
from pdconformal.formula.odd_rows import those_that_work
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.prefit import Prefit
from pdconformal.results.checks.findings import Verdicts

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FittedFormula(CloudPickled):
    """The formula, its reader and its predictor, which a `Fit` and its results share."""

    formula: str
    options: Options
    reader: Reader
    predictor: Predictor
    #: The saved outcomes of its checks, if it was loaded from a file that lacks some columns.
    saved_verdicts: Verdicts | None = None

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        formula: str,
        options: Options,
        namespace: Mapping[str, Any],
        *,
        subset: Array | None = None,
        own_rows_next: bool = False,
        from_file: bool = False,
    ) -> FittedFormula:
        reader, adapter = read_frame(frame, formula, options, namespace, subset)
        if not from_file:  # a saved fit must open
            adapter.refuse_seen_rows(reader.training.rows)
        options = options.for_response(reader.design.response)
        predictor = predictor_for(
            reader.training_set(options.seed), adapter, options, own_rows_next
        )
        return cls(formula, with_private_models(options, adapter), reader, predictor)

    @property
    def n(self) -> int:
        return len(self.predictor.problem)

    @property
    def n_dropped(self) -> int:
        return len(self.reader.frame) - self.n

    @property
    def response_name(self) -> Hashable:
        return self.reader.design.response.label

    @property
    def classes(self) -> Sequence[Hashable]:
        return self.reader.design.response.classes

    @property
    def has_classes(self) -> bool:
        return isinstance(self.predictor, LabelPredictor)

    @property
    def label_predictor(self) -> LabelPredictor:
        assert isinstance(self.predictor, LabelPredictor)
        return self.predictor

    def read_labels(self, frame: pd.DataFrame) -> pd.Categorical:
        assert isinstance(self.reader.design.left, LabelSide)
        with np.errstate(all="ignore"):
            return self.reader.design.left.labels(frame)

    @cached_property
    def design_rank(self) -> int:
        rows = self.predictor.problem.rows
        return Factorisation(rows.X, rows.weight, rows.layout).rank

    @property
    def knows_levels(self) -> bool:
        """A fitted model that reads the frame's own columns has its own list of their levels."""
        return self.options.needs.fitted_model and bool(self.predictor.adapter.columns)

    def read(self, new_data: Any) -> tuple[pd.DataFrame, Batch]:
        """The frame that `new_data` stands for, and its rows. It warns of any odd ones."""
        reader = self.reader
        if new_data is None:
            frame, batch = reader.frame, reader.own_rows
        else:
            frame = as_frame(new_data, reader.design.predictors)
            batch = reader.any_rows(frame) if has_labels(new_data) else reader.new_rows(frame)
        if reader.groups:
            reader.groups.check_some_are_known(batch)
        adapter = self.predictor.adapter
        if self.knows_levels and isinstance(adapter, Prefit):
            batch = replace(batch, unseen_levels=adapter.unknown_levels(batch.rows))
        batch.warn_of_undefined_rows(frame.index)
        batch.warn_of_unseen_levels()
        return frame, batch

    def answer(self, new_data: Any, question: Callable[[pd.DataFrame, Batch], T]) -> T:
        """Read the rows and ask about them. One that the model fails on does not stop the rest."""
        frame, batch = self.read(new_data)
        try:
            return question(frame, batch)
        except PredictionError as error:

            def attempt(some: Array) -> None:
                for _ in self.predictor.chunks(batch.rows[some]):
                    pass

            with self.predictor.problem.runner.call(), captured():
                failed = ~those_that_work(len(batch.rows), attempt, PredictionError)
            if failed.all() or not failed.any():
                raise
            labels = frame.index[batch.usable][failed]
            rows = f"{counted(len(labels), 'row')} (index {listing(labels, 5)})"
            warn(
                f"Some rows get no interval: the model cannot predict {rows}. Look for an extreme "
                f"value there. {error}"
            )
        return question(frame, batch.without({"the model's prediction": np.flatnonzero(failed)}))
