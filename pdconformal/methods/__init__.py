"""The conformal methods: a file of settings for each, over two engines."""

from __future__ import annotations

from typing import Any

from ..errors import ConformalError, suggestion
from .aggregated import Aggregated
from .base import Method
from .baselines import Classical, Naive
from .cross_conformal import CrossConformal
from .cv_plus import CVPlus
from .full import Full
from .jab import JaB
from .jackknife import Jackknife, JackknifeMinmax
from .jackknife_plus import JackknifePlus
from .nested import Nested
from .split import Split

METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Split(),
        Full(),
        JackknifePlus(),
        CVPlus(),
        JaB(),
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
