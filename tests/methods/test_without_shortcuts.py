"""A shortcut changes the time and nothing else, and no method passes over a score of one's own."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from sklearn.neighbors import KNeighborsRegressor

import pdconformal as pc
from pdconformal.core.bands import Band
from pdconformal.methods.engines.calibration import Problem
from pdconformal.models.solver import Shortcuts
from pdconformal.scores.residual import Score
from pdconformal.sets import pruned
from tests.common import ENDS, assert_close, sample

pytestmark = pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")

TRAIN = sample(26).assign(site=np.arange(26) // 2)
NEW = sample(8, 1, 100).assign(site=99)
MODELS = {
    "least squares": None,
    "ridge": Ridge(0.5),
    "lasso": Lasso(0.05, tol=1e-13, max_iter=10**6),
    "kernel": KernelRidge(kernel="rbf"),
    "neighbours": KNeighborsRegressor(3),
}
CALLS = {
    "plain": ("y ~ x1 + x2 + g", {}),
    "knots": ("y ~ ns(x1, 2) + x2", {"score": "signed"}),
    "clusters": ("y ~ x1 + x2", {"cluster": "site"}),
}


def answers(method, model, call):
    formula, options = CALLS[call]
    fit = TRAIN.conformal.fit(formula, method=method, model=MODELS[model], alpha=0.3, **options)
    results = fit.predict(NEW), fit.predict()
    guarantees = [result.summary()["guarantee"].item() for result in results]
    return fit.method, guarantees, np.vstack([result[["pred", *ENDS]] for result in results])


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "method", ["auto", "split", "jackknife_plus", pc.CVPlus(4), pc.JaB(20)], ids=str
)
@pytest.mark.one_case_in(3)
def test_refits_give_the_same_answer(method, model, call, monkeypatch):
    monkeypatch.setattr(pruned, "SMALL", 0)
    chosen, guarantees, numbers = answers(method, model, call)
    monkeypatch.setattr(pruned, "SMALL", np.inf)
    monkeypatch.setattr(Problem, "shortcuts", Shortcuts())
    slow = answers(method, model, call)
    assert (chosen, guarantees) == slow[:2]
    assert_close(numbers, slow[2], 1e-6)


def test_switching_the_shortcuts_off_makes_real_fits(monkeypatch):
    def n_fits():
        return TRAIN.conformal.jackknife_plus("y ~ x1", new_data=NEW).summary()["n_fits"].item()

    assert n_fits() == 1
    monkeypatch.setattr(Problem, "shortcuts", Shortcuts())
    assert n_fits() == len(TRAIN) + 1


@dataclass(frozen=True)
class WidensWithX(Score):
    """It declares nothing. Its scale is exp(x1)."""

    name = "absolute"  # a name must count for nothing

    def learner(self, context):
        return ScaledByX(context.adapter)


@dataclass
class ScaledByX:
    adapter: object

    def fit(self, rows):
        model = self.adapter.fit(rows)
        return lambda new: Band.around(model(new), np.exp(new.X[:, 1]))


@pytest.mark.parametrize("method", ["auto", "split", "jackknife_plus", "cv_plus", "jab"])
def test_a_new_score_sets_the_widths(method):
    new = NEW.iloc[:2].assign(x1=[0, 3])
    fit = sample(200).conformal.fit("y ~ x1", method=method, score=WidensWithX())
    narrow, wide = fit.predict(new)["width"]
    assert wide / narrow == pytest.approx(np.exp(3), rel=0.1)


@pytest.mark.parametrize("method", ["full", "classical"])
def test_a_new_score_is_refused_where_it_cannot_be_used(method):
    with pytest.raises(pc.ConformalError, match="cannot be used with score="):
        TRAIN.conformal.fit("y ~ x1", method=method, score=WidensWithX())
