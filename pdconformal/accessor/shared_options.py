"""The options that the calls share: their names, their types and their help."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import pandas as pd

from pdconformal.core.settings import first_given
from pdconformal.errors import ConformalError
from pdconformal.fitting.defaults import model_for_family
from pdconformal.results.keywords import with_keyword_hints

F = TypeVar("F", bound=Callable[..., Any])


Columns = Hashable | list[Hashable] | None
Shift = Hashable | Callable[[pd.DataFrame], Any] | None
Clip = tuple[float | None, float | None] | str | None
NewData = pd.DataFrame | dict[Any, Any] | None

_SHARED = [
    "alpha",
    "model",
    "score",
    "side",
    "by",
    "cluster",
    "shift",
    "sample_weight",
    "missing",
    "clip",
    "empty",
    "random_state",
    "n_jobs",
    "progress",
    # Of the studies.
    "methods",
    "models",
    "scores",
    "repeats",
    "test",
    "test_size",
]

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
family : {"poisson", "negative_binomial", "gamma", "binomial"}, optional
    A short form of `model`, for R's ``glm``. Gamma has the log link.
score : {"absolute", "signed", "scaled", "quantile", "adaptive"}, Scaled or Quantile
    "scaled" and "quantile" let the width follow the spread of the data, and "adaptive" learns the
    centre and the skew too. For classes it is "probability", "cumulative" or "ordinal".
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
    bounds. "auto" passes missing values to a model that takes them; otherwise it drops the rows,
    with a warning past a fifth of them and an error past half.
clip : (low, high) or "auto", optional
    Limits of the response; either may be None. None is the model's support. Under "auto" the
    bounds are never negative, within 0 and 1, or whole, if every training response is.
empty : bool, optional
    If False, a label set always holds the likeliest label.
random_state : int or None, default 0
    Seeds every split, fold and resample, and each unseeded estimator.
n_jobs : int, optional
    Workers for the refits, as in joblib. The numbers do not depend on it.
progress : bool, optional
    Force the progress bar on or off. By default it appears after two seconds."""

_HELP = {"formula": _FORMULA, "new_data": _NEW_DATA, "splits": _SPLITS, "options": _OPTIONS}


def shared_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a call's arguments that several calls share."""
    options = {name: arguments[name] for name in _SHARED if name in arguments}
    family, formula = arguments.get("family"), arguments.get("formula", arguments.get("formulas"))
    if family is not None:
        if options["model"] is not None or options.get("models") is not None:
            raise ConformalError("family= is a short form of model=. Leave out one of them.")
        # A study's formulas share their response.
        options["model"] = model_for_family(family, arguments["self"]._frame, first_given(formula))
    return options


def documented(call: F) -> F:
    """Fill in the keys of `_HELP` that a docstring has in braces, and explain wrong keywords."""
    call.__doc__ = inspect.cleandoc(call.__doc__ or "")
    for key, words in _HELP.items():
        call.__doc__ = call.__doc__.replace(f"{{{key}}}", words)
    return with_keyword_hints(call)
