"""Conformal prediction intervals from R-style formulas. Importing it adds ``df.conformal``.

Examples
--------
>>> import pdconformal as pc
>>> penguins = pc.datasets.load("penguins")
>>> r = penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm + species", alpha=0.1)
>>> list(r.columns[-5:])
['pred', 'lower', 'upper', 'width', 'covered']
"""

from typing import TYPE_CHECKING, Any

from pdconformal import datasets
from pdconformal.accessor import ConformalAccessor
from pdconformal.errors import ConformalError, ConformalWarning
from pdconformal.methods import (
    Aggregated,
    Classical,
    CrossConformal,
    CVPlus,
    Full,
    Holdout,
    JaB,
    Jackknife,
    JackknifeMinmax,
    JackknifePlus,
    Naive,
    Nested,
    Split,
)
from pdconformal.models.spec import Statsmodels
from pdconformal.results.fit import Fit, load
from pdconformal.results.forecast import Forecast
from pdconformal.results.frame import IntervalFrame
from pdconformal.results.set_frame import SetFrame
from pdconformal.scores import Quantile, Scaled
from pdconformal.studies import Study, simulate

if TYPE_CHECKING:
    from pdconformal.estimators import ConformalClassifier, ConformalRegressor

__version__ = "0.3.0"

__all__ = [
    "Aggregated",
    "CVPlus",
    "Classical",
    "ConformalAccessor",
    "ConformalClassifier",
    "ConformalError",
    "ConformalRegressor",
    "ConformalWarning",
    "CrossConformal",
    "Fit",
    "Forecast",
    "Full",
    "Holdout",
    "IntervalFrame",
    "JaB",
    "Jackknife",
    "JackknifeMinmax",
    "JackknifePlus",
    "Naive",
    "Nested",
    "Quantile",
    "Scaled",
    "SetFrame",
    "Split",
    "Statsmodels",
    "Study",
    "datasets",
    "load",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """The estimators are imported on first use, as scikit-learn is slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pdconformal import estimators

    return getattr(estimators, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
