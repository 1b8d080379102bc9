"""`Statsmodels`: a statsmodels class with its settings, checked before anything is fitted."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

from pdconformal.core.settings import is_list_like
from pdconformal.errors import ConformalError, suggestion

_ROW_WISE = {
    "offset": "add offset(column) to the formula",
    "exposure": "add offset(log(column)) to the formula",
    **dict.fromkeys(["weights", "var_weights", "freq_weights"], "use sample_weight='column'"),
    **dict.fromkeys(["endog", "exog"], "the formula supplies it"),
}
#: Settings with a value for each row, which are given as the name of a column or a list of names.
COLUMN_SETTINGS = ("groups", "time", "dep_data", "sigma", "exog_re", "exog_infl", "exog_precision")
#: Those that are designs, and may include "Intercept".
DESIGN_SETTINGS = ("exog_re", "exog_infl", "exog_precision")
# Options that statsmodels documents for `fit` but takes through **kwargs.
_OPTIMISER = {"tol", "gtol", "xtol", "ftol", "pgtol", "maxfun", "avextol", "epsilon", "factr"}
_UNLISTED = {
    "GLM": {"atol", "rtol", "tol_criterion", "wls_method", "attach_wls", "optim_hessian"},
    "MixedLM": {"maxiter", "gtol", "ftol", "xtol", "maxfun", "disp"},
    "LikelihoodModel": {"cov_type", "cov_kwds", "use_t"},
}


class Statsmodels:
    """A statsmodels model class, with the settings to build and fit it.

    Parameters
    ----------
    model : type
        A class such as ``sm.GLM``, ``sm.RLM`` or ``sm.QuantReg``.
    fit_kwargs : dict, optional
        Passed to its ``fit``.
    **kwargs
        Passed to the class. A name that it does not know is an error. A setting with a value for
        each row names a column, as in ``groups="Subject"``, or several, as in
        ``exog_re=["Intercept", "Days"]``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> import statsmodels.api as sm
    >>> model = pc.Statsmodels(sm.QuantReg, fit_kwargs={"q": 0.5})
    >>> engel = pc.datasets.load("engel")
    >>> engel.conformal.split("foodexp ~ income", model=model).summary()["model"].item()
    'QuantReg'
    """

    def __init__(
        self, model: type, *, fit_kwargs: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        from statsmodels.base.model import Model

        if not (isinstance(model, type) and issubclass(model, Model)):
            raise ConformalError(
                f"pc.Statsmodels needs a statsmodels class, not {type(model).__name__}. Write, "
                "for example, pc.Statsmodels(sm.GLM, family=sm.families.Poisson())."
            )
        self.model, self.kwargs, self.fit_kwargs = model, kwargs, dict(fit_kwargs or {})
        built, fitted = keywords(model, "__init__"), keywords(model, "fit")
        if any(c.__name__ in ("GLM", "DiscreteModel", "MixedLM") for c in model.__mro__):
            fitted |= _OPTIMISER.union(*(_UNLISTED.get(c.__name__, ()) for c in model.__mro__))
        for key, value in kwargs.items():
            if key in _ROW_WISE:
                raise ConformalError(f"{key}= would not follow the rows: {_ROW_WISE[key]}.")
            if key not in built:
                fix = f"Put it in fit_kwargs={{{key!r}: ...}}." if key in fitted else None
                raise ConformalError(
                    f"{model.__name__} has no setting {key!r}. "
                    f"{fix or suggestion(key, sorted(built - set(_ROW_WISE)))}"
                )
            if isinstance(value, type):
                raise ConformalError(
                    f"{key}= needs an instance, not the class. Write {key}={value.__name__}()."
                )
            _check_follows_rows(key, value)
        cov_kwds = self.fit_kwargs.get("cov_kwds") or {}
        for key in {"groups", "time"} & set(cov_kwds):
            _check_follows_rows(key, cov_kwds[key])
        unknown = [key for key in self.fit_kwargs if key not in fitted]
        if unknown:
            key = unknown[0]
            raise ConformalError(
                f"{model.__name__}.fit has no setting {key!r}. {suggestion(key, sorted(fitted))}"
            )

    @property
    def column_settings(self) -> dict[str, list[Hashable]]:
        """The settings that name columns, each with its names."""
        given = {**(self.fit_kwargs.get("cov_kwds") or {}), **self.kwargs}
        return {
            key: list(value) if is_list_like(value) else [value]
            for key, value in given.items()
            if key in COLUMN_SETTINGS and _names_columns(value)
        }

    @property
    def columns(self) -> list[Hashable]:
        """The columns that those settings need."""
        return [
            name
            for key, names in self.column_settings.items()
            for name in names
            if not (key in DESIGN_SETTINGS and name == "Intercept")
        ]

    def __repr__(self) -> str:
        settings = {**self.kwargs, **({"fit_kwargs": self.fit_kwargs} if self.fit_kwargs else {})}
        shown = [
            f"{key}={type(value).__name__}()" if " at 0x" in repr(value) else f"{key}={value!r}"
            for key, value in settings.items()
        ]
        return f"Statsmodels({', '.join([self.model.__name__, *shown])})"


def _names_columns(value: Any) -> bool:
    names = value if is_list_like(value) else [value]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _check_follows_rows(key: str, value: Any) -> None:
    if value is None or (key in COLUMN_SETTINGS and _names_columns(value)):
        return
    if key in COLUMN_SETTINGS and not (key == "sigma" and isinstance(value, int | float)):
        raise ConformalError(
            f"{key}= would not follow the rows when some are held out. Put its values in a column "
            f'of the frame, and write {key}="that column".'
        )
    if key == "exog_vc":
        raise ConformalError(
            "exog_vc= would not follow the rows when some are held out. Use groups= and exog_re=, "
            "or fit the model to other rows and use split(..., prefit=True)."
        )


def keywords(model: type, method: str) -> set[str]:
    """The named arguments of a method, following **kwargs up through the base classes."""
    names: set[str] = set()
    for base in model.__mro__[:-1]:
        if method in vars(base):
            parameters = inspect.signature(vars(base)[method]).parameters.values()
            names |= {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
            passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters)
            # These accept any keyword to `fit`, and ignore it.
            if not passes_on or (
                method == "fit" and base.__name__ in ("QuantReg", "RegressionModel")
            ):
                break
    return names - {"self"}
