"""What the two estimators share: scikit-learn's `X` and `y`, as a frame and a formula."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from pdconformal.core.limits import check_size
from pdconformal.core.rows import Array
from pdconformal.data.batch import as_frame, unused_name
from pdconformal.errors import ConformalError
from pdconformal.fitting.fit_formula import fit_formula
from pdconformal.fitting.options import Options
from pdconformal.formula.text import quoted
from pdconformal.results.fit import Fit


class ConformalEstimator(BaseEstimator):
    """A subclass's parameters are the options of `df.conformal.fit`."""

    formula: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fit(self, frame: pd.DataFrame, response: Any, sample_weight: Any) -> Self:
        check_consistent_length(frame, response, sample_weight)
        # scikit-learn does not tell a step what precedes it, so the guarantee states the condition.
        settings = self.get_params(deep=False) | {"in_estimator": True}
        del settings["formula"]
        settings["score"] = settings.pop("conformity_score")
        frame, name = frame.copy(deep=False), unused_name("y", frame)
        frame[name] = response
        if sample_weight is not None:
            settings["sample_weight"] = weight = unused_name("sample_weight", frame)
            frame[weight] = column_or_1d(np.asarray(sample_weight), dtype=np.float64)
        # No variables: the caller may well be a Pipeline or a worker, not the formula's author.
        formula = f"{quoted(name)} ~ {self._right_side()}"
        self._predictor = fit_formula(frame, formula, Options.of(**settings), {})
        self.fit_ = Fit(self._predictor)
        return self

    def _right_side(self) -> str:
        formula = "." if self.formula is None else self.formula
        if not isinstance(formula, str) or formula.rpartition("~")[0].strip():
            raise ConformalError(
                f'formula={formula!r} must be a right-hand side only, such as "x0 + log(x1)". The '
                "response is the y that fit is given."
            )
        return formula.rpartition("~")[2].strip()

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """`X` with named columns: its own names, or x0, x1 and so on."""
        frame = as_frame(X) if _is_frame(X) else pd.DataFrame(_checked_array(X, reset), copy=False)
        if frame.empty:
            raise ConformalError(f"X is empty: its shape is {frame.shape}.")
        validate_data(self, frame, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(frame.shape[1])])
        frame = frame.set_axis(list(names), axis=1)
        return frame if _is_frame(X) else frame.infer_objects()

    def _new_data(self, X: Any, *, labelled: bool) -> Any:
        """`X` as a fit takes it. Only with labels is a training row recognised."""
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        return frame if labelled else dict(frame.reset_index(drop=True).items())

    def _predictions(self, X: Any) -> tuple[Array, Array]:
        """Which rows can be predicted, and the model's output for those."""
        new_data = self._new_data(X, labelled=False)
        return self._predictor.answer(
            new_data,
            lambda _, batch: (batch.usable, self._predictor.predictions(batch.rows)),
        )


def _is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (hasattr(X, "to_pandas") and hasattr(X, "columns"))


def _checked_array(X: Any, training: bool) -> Array:
    """Numbers or, if it holds any text, objects."""
    if sparse.issparse(X):
        check_size("A sparse X", X.shape[-1], X.shape[0])
        X = X.toarray()
    cells = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    has_text = cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat)
    return check_array(
        cells if has_text else X,
        dtype=object if has_text else np.float64,
        ensure_all_finite="allow-nan" if training and not has_text else False,
        ensure_min_samples=2 if training else 1,
        input_name="X",
    )


def one_column(y: Any) -> Array:
    if y is None:
        raise ConformalError("fit requires y to be passed, but the target y is None.")
    return column_or_1d(y, warn=True)
