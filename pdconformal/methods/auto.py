"""The choice that `method="auto"` makes. It never looks at the clock or the responses."""

from __future__ import annotations

from pdconformal.methods.base import Method
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.full import Full
from pdconformal.methods.jab import JaB, bootstrapped
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.methods.problem import Problem
from pdconformal.methods.split import Split
from pdconformal.models.base import Regressor

MANY_ROWS = 3000
FEW_ROWS = 500


def choose(problem: Problem, regressor: Regressor) -> tuple[Method, str]:
    """A method, and the reason for it."""
    n, shifted = len(problem), problem.rows.ratio is not None
    # Terms that learn more than knots need a factorisation for each new row.
    terms, raw = problem.terms, problem.rows.raw
    quick = n < MANY_ROWS or terms is None or terms.same_without(raw) is not None
    if problem.least_squares and problem.rows.weight is None and quick:
        return Full(), "it is exact and quick for this model, and uses every row"
    if bootstrapped(problem) and not shifted:
        return JaB(), "the ensemble's own bootstrap samples give it at no extra cost"
    if n >= MANY_ROWS:
        return Split(), f"with {n:,} rows, one fit to half of them loses little"
    if n <= FEW_ROWS and regressor.linear:
        return JackknifePlus(), f"it uses all {n:,} rows, and this model is quick to refit"
    if shifted:
        return Split(), "it needs one fit and keeps its guarantee under covariate shift"
    folds = max(2, min(10, n))
    return CVPlus(folds), f"it uses all {n:,} rows for the price of {folds + 1} fits"
