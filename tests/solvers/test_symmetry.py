"""The guarantee needs the fit to treat the n + 1 rows alike, whichever of them is the new one."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

from tests.common import ENDS, assert_close
from tests.solvers.common import FAMILIES, MODELS, allow_any_set, messy, scaled, tied

pytestmark = allow_any_set

CASES = {
    "ties": (tied(11, 0), "y ~ x0 + x1 + x2"),
    "ties, scaled": (tied(11, 1), "y ~ scale(x0) + scale(x1) + x2"),
    "levels and gaps": (messy(11, 0), "y ~ x0 + scale(x1) + scale(x2) + g"),
    "knots": (messy(11, 1), "y ~ ns(x2, df=3) + x1 + g"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.02),
        scaled(MODELS["kernel ridge"]),
        MODELS["two neighbours"],
        scaled(MODELS["neighbours"]),
    ],
    ids=["lasso", "kernel", "two neighbours", "scaled neighbours"],
)
@pytest.mark.one_case_in(4)
@pytest.mark.usefixtures("ordinary_sets")
def test_rotating_the_new_row_misses_at_most_alpha_of_them(model, case):
    (frame, formula), alpha = CASES[case], 0.3
    options = {"model": model, "method": "full", "alpha": alpha, "missing": "impute"}
    fits = [frame.drop(index=i).conformal.fit(formula, **options) for i in frame.index]
    sets = pd.concat([fit.sets(frame.loc[[i]]) for i, fit in enumerate(fits)]).join(frame["y"])
    # As an own row, each is ranked in one fit to all the rows. So it must be as a new row.
    assert_close(sets[ENDS], frame.conformal.fit(formula, **options).sets()[ENDS], 1e-7)
    covered = sets["y"].between(sets["lower"], sets["upper"]).groupby(level=0).any()
    assert (~covered).sum() <= math.floor(alpha * len(frame))


def test_a_held_out_row_has_no_say_among_several_lasso_solutions():
    """Without row 0 the columns a and b are equal, so either could take the coefficient."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=12)
    frame = pd.DataFrame({"a": a, "b": a + np.eye(12)[0], "y": 3 * a + rng.normal(size=12)})
    results = [
        frame.assign(y=frame["y"] + change * np.eye(12)[0]).conformal.jackknife_plus(
            "y ~ a + b", model=Lasso(0.05), alpha=0.3
        )
        for change in (-20, 20)
    ]
    assert_close(*(result.loc[0, ["pred", *ENDS]] for result in results))


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_wild_response_leaves_its_own_interval_alone(name, method):
    frame, formula = messy(14, 3), f"y ~ x0 + g + {'x2' if name == 'process' else 'scale(x2)'}"
    options = {"method": method, "model": MODELS[name], "alpha": 0.3, "missing": "impute"}
    usual, wild = (
        rows.conformal.fit(formula, **options).predict().loc[4, ENDS]
        for rows in (frame, frame.assign(y=frame["y"].mask(frame.index == 4, 1e14)))
    )
    assert_close(wild, usual)
