"""The conformal methods. Each file has one method's formula, theorem and settings.

In the formulas, mu is the fitted model and mu_-i the fit without row i. Of n values, Q+ is the k-th
smallest and Q- the k-th largest, where k = ceil((1 - alpha)(n + 1)); if k > n they are infinite.
`a -+ b` is the interval [a - b, a + b]. The formulas are those of the absolute residual, and
`core/bands.py` carries them over to the other scores.

The computations that the methods share are in `engines/`.
"""

from __future__ import annotations

from typing import Any

from pdconformal.errors import ConformalError, suggestion
from pdconformal.methods.aggregated import Aggregated
from pdconformal.methods.base import Method
from pdconformal.methods.baselines import Classical, Naive
from pdconformal.methods.cross_conformal import CrossConformal
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.full import Full
from pdconformal.methods.holdout import Holdout
from pdconformal.methods.jab import JaB
from pdconformal.methods.jackknife import Jackknife, JackknifeMinmax
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.methods.nested import Nested
from pdconformal.methods.split import Split

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Split(),
        Full(),
        JackknifePlus(),
        CVPlus(),
        JaB(),
        Holdout(),
        Jackknife(),
        JackknifeMinmax(),
        CrossConformal(),
        Nested(),
        Aggregated(),
        Classical(),
        Naive(),
    )
}


def method_for(method: Any) -> Method | None:
    """The settings that `method=` stands for, or None for "auto"."""
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in ("auto", *METHODS):
        nearest = suggestion(str(method).replace("+", "_plus"), ["auto", *METHODS])
        raise ConformalError(f"method={method!r} is unknown. {nearest}")
    return METHODS.get(method)
