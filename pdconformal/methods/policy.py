"""The choices that are made for the user: the automatic method, and a study's default methods.

They follow from the kind of model and the sizes, as `Problem.own_blocks` does for the own rows.
They never look at the clock, at how well a model fits, or at which shortcuts there are.
"""

from __future__ import annotations

from pdconformal.core.rows import Rows
from pdconformal.core.terms import Terms
from pdconformal.methods.base import Method
from pdconformal.methods.cv_plus import CVPlus, fold_penalty
from pdconformal.methods.engines.calibration import Problem
from pdconformal.methods.full import Full
from pdconformal.methods.holdout import Holdout
from pdconformal.methods.jab import JaB
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.methods.split import Split
from pdconformal.models.base import ModelAdapter
from pdconformal.scores.adaptive import AdaptiveLearner
from pdconformal.sets.pool import Pool

MANY_ROWS = 3000
FEW_ROWS = 500
FEW_CLUSTERS = 60
#: With fewer rows, a split loses more than a learned band gains.
ROWS_FOR_BAND = 150


def can_learn_band(rows: Rows, alpha: float, adapter: ModelAdapter) -> bool:
    """Whether the adaptive score is the default. A count family's band takes few rows."""
    if adapter.counts or _can_hold_out(rows, alpha, adapter):
        return True
    # Few clusters get jackknife+ under any score.
    return rows.cluster is not None and adapter.linear and len(rows) >= ROWS_FOR_BAND


def _can_hold_out(rows: Rows, alpha: float, adapter: ModelAdapter) -> bool:
    """Whether a fifth of the rows can calibrate each group, and the rest fit nearly as well."""
    n, p = rows.X.shape
    if n < ROWS_FOR_BAND or (adapter.linear and n < 6 * p):
        return False
    if rows.ratio is not None:
        # Uneven weights can leave a fifth worth few rows. A choice that looked at the training
        # rows' weights would treat them unlike the new row, which the proof does not allow.
        return False
    pool = Pool.of_all(rows, ())
    smallest = min(pool.size(candidates) for candidates in pool.groups.values())
    return smallest * alpha >= 0.1 * ROWS_FOR_BAND - 1e-9


def can_rank_by_class(rows: Rows, terms: Terms, adapter: ModelAdapter) -> bool:
    """Whether the method will be another than CV+, whose bound is weak in a small class."""
    return len(rows) > FEW_ROWS or adapter.linear or bool(adapter.solver(terms, rows).ensemble)


def choose(problem: Problem, alpha: float, by_class: bool = False) -> tuple[Method, str]:
    """A method, and the reason for it. `alpha` is the least that was asked for."""
    n, solver, shifted = len(problem), problem.solver, problem.rows.ratio is not None
    adapter = problem.adapter
    if isinstance(problem.learner, AdaptiveLearner) and _can_hold_out(problem.rows, alpha, adapter):
        refit = adapter.linear or problem.main_model_only().solver.full_is_quick
        return Holdout(5, refit), "four fifths of the rows learn the band, and the rest calibrate"
    if by_class and not solver.ensemble and (n > FEW_ROWS or not adapter.linear):
        return Holdout(2), "half of the rows calibrate, so that small classes have enough"
    if problem.units.noun == "cluster":
        return _for_clusters(problem, adapter)
    if solver.full_is_quick:
        return Full(), "it is exact and quick for this model, and uses every row"
    if solver.jackknife_is_quick:
        return JackknifePlus(), f"it uses all {n:,} rows, and this model needs no refits for it"
    if solver.ensemble and not shifted:
        return JaB(), "the ensemble's own bootstrap samples give it at no extra cost"
    if n >= MANY_ROWS:
        return Split(), f"with {n:,} rows, one fit to half of them loses little"
    if n <= FEW_ROWS and adapter.linear:
        return JackknifePlus(), f"it uses all {n:,} rows, and this model is quick to refit"
    if shifted:
        return Split(), "it needs one fit and keeps its guarantee under covariate shift"
    folds = max(2, min(10, n))
    if problem.rows.group is not None:
        alpha = problem.alpha * float(problem.tails[0].share)
        size = Pool.of_all(problem.rows, problem.tails).smallest_group(alpha)
        if fold_penalty(alpha, folds, size) > alpha:
            why = f"a group has only {size:,} rows, which would weaken the guarantee of CV+"
            if adapter.linear:
                return JackknifePlus(), why
            return (Split() if size * alpha >= 4 else JaB()), why
    return CVPlus(folds), f"it uses all {n:,} rows for the price of {folds + 1} fits"


def quick_methods(problem: Problem) -> set[str]:
    """Which of full conformal, jackknife+ and JaB a study can afford to run unasked."""
    solver = problem.solver
    quick = {
        "full": solver.full_is_quick,
        "jackknife_plus": solver.jackknife_is_quick,
        "jab": False,
    }
    return {name for name in quick if quick[name] or solver.samples_are_quick}


def _for_clusters(problem: Problem, adapter: ModelAdapter) -> tuple[Method, str]:
    count, alpha = problem.units.count, problem.alpha * float(problem.tails[0].share)
    size = Pool.of_all(problem.rows, problem.tails).smallest_group(alpha)
    can_split = size * alpha >= 4  # half of them is then twice what a finite bound needs
    if problem.solver.jackknife_is_solved:
        return JackknifePlus(), f"it leaves out each of the {count:,} clusters without refitting"
    if can_split and len(problem) >= MANY_ROWS:
        return Split(), f"with {count:,} clusters, one fit to half of them loses little"
    if count <= (FEW_ROWS if adapter.linear else FEW_CLUSTERS) or not can_split:
        return JackknifePlus(), f"it uses all {count:,} clusters, for one fit each"
    if fold_penalty(alpha, 10, size) > alpha:
        return Split(), f"{size:,} clusters would weaken the guarantee of CV+"
    return CVPlus(10), f"it uses all {count:,} clusters for the price of 11 fits"
