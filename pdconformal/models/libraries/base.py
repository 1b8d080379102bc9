"""`Library`: what must be known of a library's estimators, and what holds for an unknown one."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

KnownLevels = dict[str, list[Any]]  # by column


class Loss(NamedTuple):
    """All that an offset needs to know about a loss."""

    link: str | None  # "identity", "log", or None if it cannot be established
    power: float = 0  # the variance is the mean to this power: 1 is Poisson, and 2 is Gamma


ADDITIVE, UNKNOWN, POISSON, GAMMA = Loss("identity"), Loss(None), Loss("log", 1), Loss("log", 2)


@dataclass
class ColumnSettings:
    """What an estimator's settings say about its columns, each given by name or by position."""

    levels: list[Any] = field(default_factory=list)  # a categorical among them stays one column
    text: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # of lists with one entry for each column
    all_levels: bool = False
    as_text: list[Any] = field(default_factory=list)  # levels that it takes only as text

    def add(self, setting: Any) -> None:
        """Take in a setting that is either a dict by column or a list over all the columns."""
        if isinstance(setting, Mapping):
            self.levels += list(setting)
        elif setting is not None:
            self.lengths.append(len(setting))


class Library:
    """Any object with `fit` and `predict`. Nothing is assumed about its loss."""

    plain_names = False  # whether it refuses or changes brackets and spaces in a column's name
    needs_category = False  # whether it takes levels only in that dtype

    def loss(self, estimator: Any) -> Loss:
        return UNKNOWN

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        return None

    def column_settings(self, estimator: Any) -> ColumnSettings:
        """Any text among its settings may name a column, as `cols=["g"]` does in an encoder."""
        settings = flattened([*own_settings(estimator).values()])
        return ColumnSettings([k for k in settings if isinstance(k, str)])

    def takes_missing(self, estimator: Any) -> bool:
        tags = getattr(estimator, "__sklearn_tags__", None)
        return tags is not None and tags().input_tags.allow_nan

    def is_fitted(self, model: Any) -> bool:
        return True  # it need not record that, and a trial prediction will tell

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        """The names of the columns that it was fitted to, or else their number."""
        names = getattr(model, "feature_names_in_", None)
        return getattr(model, "n_features_in_", None) if names is None else list(names)

    def training_size(self, model: Any) -> float | None:
        """About how many rows it was fitted to, if it records that."""
        return None

    def keep_rounds(self, model: Any, unfitted: Any) -> None:
        """Make an unfitted copy of a booster stop at the round where early stopping left it."""

    def strict_levels(self, model: Any, dtypes: Mapping[Any, Any]) -> KnownLevels:
        """The levels that it knows, of each column in which it cannot take any other.

        `dtypes` are those of its columns in the calibration rows.
        """
        return {}

    def prepared(self, model: Any, frame: pd.DataFrame, levels: KnownLevels) -> pd.DataFrame:
        """The fitted model's columns, in the dtypes that it needs. `levels` are `strict_levels`."""
        return frame

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X)

    def linear_predictor(self, model: Any, X: Any) -> Any:
        """A linear model's predictions, before any link function."""
        return getattr(model, "decision_function", model.predict)(X)


def comes_from(estimator: Any, *modules: str) -> bool:
    """Whether its own class, and not merely an ancestor, is from a module with such a name."""
    return type(estimator).__module__.startswith(modules)


def is_scikit(estimator: Any) -> bool:
    return comes_from(estimator, "sklearn.")


def own_settings(estimator: Any) -> dict[str, Any]:
    return estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}


def plain_name(name: str) -> str:
    return re.sub(r'[][{}<>:,"\s]', "_", name)


def flattened(setting: Any) -> list[Any]:
    """The entries of a setting, at any depth. A dict gives its keys."""
    if isinstance(setting, list | tuple | set | Mapping | np.ndarray | pd.Index | pd.Series):
        return [entry for inner in setting for entry in flattened(inner)]
    return [] if setting is None else [setting]


def literal(setting: Any) -> Any:
    """The boosters also take a list written as text, such as "(1,0,-1)"."""
    if not isinstance(setting, str):
        return setting
    try:
        value = ast.literal_eval(setting)
    except (ValueError, SyntaxError):
        return None  # the library will say what is wrong with it
    return value if isinstance(value, list | tuple) else [value]
