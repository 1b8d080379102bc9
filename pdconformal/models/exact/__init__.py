"""Exact solvers for the lasso, the elastic net, scaled ridge, kernel models and neighbours.

This file picks one, by the estimator's exact type and settings. `lasso.py`, `penalised.py`,
`kernel.py` and `neighbours.py` hold the mathematics, on plain arrays, behind the interface in
`base.py`. `closed_forms.py` joins them to a formula.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from pdconformal.core.rows import Array, Learner, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.exact.base import MAX_VALUE, ExactModel
from pdconformal.models.exact.closed_forms import (
    Algorithm,
    ExactAddedOwnRow,
    ExactAddedRow,
    ExactLeaveOneOut,
    ExactLeaveTwoOut,
    predictors,
)
from pdconformal.models.exact.kernel import gaussian_process_settings, kernel_ridge_settings
from pdconformal.models.exact.lasso import lasso_settings
from pdconformal.models.exact.neighbours import neighbour_settings
from pdconformal.models.exact.penalised import ridge_settings
from pdconformal.models.least_squares.factorisation import RANK_TOLERANCE, factorise
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.solver import Shortcuts, Solver

__all__ = ["solver_for"]


#: A subclass may fit or predict in another way, so it is not looked up.
SETTINGS: dict[type, Callable[[Any], ExactModel | None]] = {
    Lasso: lasso_settings,
    ElasticNet: lasso_settings,
    Ridge: ridge_settings,
    KernelRidge: kernel_ridge_settings,
    GaussianProcessRegressor: gaussian_process_settings,
    KNeighborsRegressor: neighbour_settings,
}
#: `method="auto"` uses a solver below this many rows, since each new row costs a pass over them,
MANY_ROWS = 3000
#: and if the design matrices that knots, rare levels and medians call for have this many in all.
MANY_DESIGN_ROWS = 30_000


def solver_for(estimator: Any, adapter: Learner[Array], rows: Rows, terms: Terms) -> Solver | None:
    """The closed forms of the estimator behind an adapter, or None if it must be refitted."""
    steps = [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]
    *before, last = (step for step in steps if step not in (None, "passthrough"))
    if rows.weight is not None or [type(step) for step in before] not in ([], [StandardScaler]):
        return None
    if type(last) in (LinearRegression, Ridge) and last is not estimator and not before:
        return None  # a Pipeline of one step is the way to have these really refitted
    if type(last) is LinearRegression:
        return _least_squares(last, rows, terms)
    if type(last) not in SETTINGS or len(rows) < 4:
        return None
    X = predictors(rows)
    sizes = np.abs(X[:, X.any(axis=0)]).max(axis=0)
    if not ((sizes > 1 / MAX_VALUE) & (sizes < MAX_VALUE)).all():
        return None
    try:
        model = SETTINGS[type(last)](last)
        if model is None:
            return None
        algorithm = Algorithm.of(adapter, model, before[0] if before else None, terms, rows)
        scaling = algorithm.scaling(rows.layout)
        able = model.abilities(scaling, X, rows.target)
    except (TypeError, ValueError):  # a setting that scikit-learn will refuse in its own words
        return None

    n, relearns = len(rows), model.relearns(scaling)
    design_of = algorithm.terms.shared_designs(rows) if relearns else None
    designs = n if design_of is None else len(np.unique(design_of))
    quick = design_of is not None and n < MANY_ROWS and n * designs <= MANY_DESIGN_ROWS
    adds, removes = able.adds_rows, able.removes_rows
    has_singles = removes and design_of is not None
    has_pairs = removes and relearns and able.removes_pairs
    shortcuts = Shortcuts(
        leave_one_out=partial(ExactLeaveOneOut, algorithm) if has_singles else None,
        leave_two_out=partial(ExactLeaveTwoOut, algorithm) if has_pairs else None,
        add_own_row=partial(ExactAddedOwnRow, algorithm) if adds and removes else None,
    )
    singly = {"jackknife_plus": has_pairs, "full": adds and removes}
    return Solver(
        add_row=partial(ExactAddedRow, algorithm) if adds else None,
        full_is_quick=adds and quick and able.adds_quickly,
        jackknife_is_quick=has_singles and quick and able.removes_quickly,
        jackknife_is_solved=has_singles,
        singly=tuple(name for name in singly if singly[name]),
        own_terms=algorithm.own_terms,
        shortcuts=shortcuts,
    )


def _least_squares(estimator: Any, rows: Rows, terms: Terms) -> Solver | None:
    """With an intercept and full rank to spare, a scaler does not change the fit."""
    if estimator.positive or not (estimator.fit_intercept and rows.layout.intercept):
        return None
    (n, p), plain = rows.X.shape, LeastSquares()
    if n < 4 * p or factorise(rows).rank < p:
        return None
    # From scikit-learn 1.9 its real fits drop the directions below `tol`, and these forms do not.
    estimator.tol = RANK_TOLERANCE
    return plain.solver(plain.terms_that_matter(terms, rows), rows)
