"""Conformal prediction intervals from R-style formulas. Importing it adds ``df.conformal``.

Examples
--------
>>> import pdconformal as pc
>>> penguins = pc.datasets.load("penguins")
>>> r = penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm + species", alpha=0.1)
>>> list(r.columns[-5:])
['pred', 'lower', 'upper', 'width', 'covered']
"""

from pdconformal import datasets
from pdconformal.accessor import ConformalAccessor
from pdconformal.errors import ConformalError, ConformalWarning
from pdconformal.methods import (
    Aggregated,
    Classical,
    CrossConformal,
    CVPlus,
    Full,
    JaB,
    Jackknife,
    JackknifeMinmax,
    JackknifePlus,
    Naive,
    Nested,
    Split,
)
from pdconformal.models.spec import Statsmodels
from pdconformal.results.fit import Fit
from pdconformal.results.forecast import Forecast
from pdconformal.results.frame import IntervalFrame
from pdconformal.scores import Quantile, Scaled
from pdconformal.studies import Study, simulate

__version__ = "0.2.0"

__all__ = [
    "Aggregated",
    "CVPlus",
    "Classical",
    "ConformalAccessor",
    "ConformalError",
    "ConformalWarning",
    "CrossConformal",
    "Fit",
    "Forecast",
    "Full",
    "IntervalFrame",
    "JaB",
    "Jackknife",
    "JackknifeMinmax",
    "JackknifePlus",
    "Naive",
    "Nested",
    "Quantile",
    "Scaled",
    "Split",
    "Statsmodels",
    "Study",
    "datasets",
    "simulate",
]
