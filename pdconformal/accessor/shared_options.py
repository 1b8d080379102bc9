"""The options that the calls share, written once into each one's signature and help."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar, cast

import pandas as pd

from pdconformal.results.keywords import with_keyword_hints

F = TypeVar("F", bound=Callable[..., Any])


def _shared_options(
    *,
    alpha: float | Sequence[float] = 0.1,
    model: Any = None,
    score: Any = "absolute",
    side: str = "both",
    by: Hashable | list[Hashable] | None = None,
    cluster: Hashable | None = None,
    shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
    sample_weight: Hashable | None = None,
    missing: str = "auto",
    clip: tuple[float | None, float | None] | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> None:
    """Only its signature is used."""


_SHARED = inspect.signature(_shared_options).parameters

_FORMULA = """formula : str
    As in R: ``"y ~ x1 + log(x2) + g"``."""

_NEW_DATA = """new_data : DataFrame or dict, optional
    The rows to predict. The default is the frame's own rows, each held out."""

_SPLITS = """repeats : int, optional
    The number of random splits: 20 by default, or 1 with `test`.
test : DataFrame, optional
    Train on the whole frame and test on these rows, in place of splitting.
test_size : float or int, default 0.25
    The share, or the number, of complete rows that each split tests on."""

_OPTIONS = """alpha : float or list of float, default 0.1
    The miscoverage: 0.1 asks for 90% intervals. A list gives long form.
model : optional
    A scikit-learn regressor or Pipeline, a statsmodels class, or a `Statsmodels`. It is
    copied, never changed. The default is least squares. A classifier gives label sets, in a
    `SetFrame`. So does a response of text, categories or booleans, by logistic regression.
score : {"absolute", "signed", "scaled", "quantile"}, Scaled or Quantile
    "scaled" and "quantile" let the width follow the spread of the data. For classes it is
    "probability", the default, or "cumulative".
side : {"both", "upper", "lower"}
    "upper" and "lower" give a one-sided bound.
by : column name or list of names, optional
    Fit one model, and calibrate it within each group. The response's own name covers each class.
cluster : column name, optional
    Rows that share its value, such as one patient's, are held out together, and the guarantee
    is for a row of a new cluster. New rows need not have the column.
shift : column name or function of a frame, optional
    The likelihood ratio of new rows to training rows, under covariate shift.
sample_weight : column name, optional
    Weights for fitting the model.
missing : {"auto", "impute", "drop"}, default "auto"
    What happens to a row that lacks a predictor. "impute" gives a number the median and a
    was-missing column, and a category a level of its own. "drop" leaves the row out, with NaN
    bounds. "auto" passes gaps to a model that takes them; otherwise it drops the rows, with a
    warning past a fifth of them and an error past half.
clip : (low, high), optional
    Limits of the response; either may be None. The default is the model's support.
random_state : int or None, default 0
    Seeds every split, fold and resample, and each unseeded estimator.
n_jobs : int, optional
    Workers for the refits, as in joblib. The numbers do not depend on it.
progress : bool, optional
    Force the progress bar on or off. By default it appears after two seconds."""

_HELP = {"formula": _FORMULA, "new_data": _NEW_DATA, "splits": _SPLITS, "options": _OPTIONS}


def with_shared_options(without: Collection[str] = ()) -> Callable[[F], F]:
    """Spell out a call's ``**options``, so that Tab and Shift-Tab show each one.

    The call gets them all, with their defaults. Its docstring may have a key of `_HELP` in braces.
    """

    def decorate(call: F) -> F:
        signature = inspect.signature(call)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        left_out = {*signature.parameters, *without}
        shared = [parameter for name, parameter in _SHARED.items() if name not in left_out]
        defaults = {parameter.name: parameter.default for parameter in shared}
        call.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        call.__doc__ = inspect.cleandoc(call.__doc__ or "")
        for key, words in _HELP.items():
            call.__doc__ = call.__doc__.replace(f"{{{key}}}", words)

        @functools.wraps(call)
        def with_defaults(*arguments: Any, **keywords: Any) -> Any:
            return call(*arguments, **(defaults | keywords))

        return with_keyword_hints(cast(F, with_defaults))

    return decorate
