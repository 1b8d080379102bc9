"""What every method must do, whether it comes with the package or is a user's subclass."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import pdconformal as pc
from pdconformal.core.theorem import Theorem
from pdconformal.methods import METHODS
from pdconformal.methods.base import Method
from pdconformal.methods.engines.held_out import HeldOut, fit_folds
from tests.common import ENDS, FORMULA, assert_close, sample

TRAIN, TEST = sample(60), sample(4, 1, 100)


@dataclass(frozen=True, repr=False)
class Halves(Method):
    """CV+ with two folds, written as docs/architecture.md says. It states no theorem."""

    name = "halves"
    title = "halves"

    def calibrate(self, problem):
        fits, full = fit_folds(problem, problem.splitter.folds(2), str, problem.order)
        return HeldOut(problem, fits, full)


class ProvenHalves(Halves):
    def theorem(self, alpha, calibration):
        return Theorem(2 * alpha + 0.05)


class InSampleSplit(pc.Split):
    """It inherits everything but the proof, which is not about this algorithm."""

    def calibrate(self, problem):
        return pc.Naive().calibrate(problem)


GUARANTEES = {
    **dict.fromkeys(["split", "holdout", "full", "nested", "jackknife_minmax"], 0.8),
    **dict.fromkeys(["jackknife_plus", "jab", "aggregated"], 0.6),
    **dict.fromkeys(["cv_plus", "cross_conformal"], 0.6 - (1 - 10 / 60) / 11),
    **dict.fromkeys(["jackknife", "classical", "naive"], np.nan),
}
CASES = [(METHODS[name], GUARANTEES[name]) for name in METHODS]
CASES += [(Halves(), np.nan), (ProvenHalves(), 0.55), (InSampleSplit(), np.nan)]


@pytest.mark.parametrize(("method", "guarantee"), CASES, ids=repr)
def test_it_predicts_explains_pickles_and_claims_only_what_it_states(method, guarantee):
    fit = TRAIN.conformal.fit(FORMULA, method=method, alpha=0.2)
    new, own = fit.predict(TEST), fit.predict()
    for result in new, own:
        assert ((result["lower"] < result["pred"]) & (result["pred"] < result["upper"])).all()
        how = result.explain(result.index[3])
        assert_close([how.lower, how.upper], result[ENDS].iloc[3])
        assert method.title.lower() in repr(result).lower()
    assert (fit.p_values(TEST) > 0.2).tolist() == new["covered"].tolist()
    assert pickle.loads(pickle.dumps(fit)).predict(TEST).equals(new)
    summary = new.summary().iloc[0]
    assert_close(summary["guarantee"], guarantee)
    assert summary["note"].startswith("No guarantee") == np.isnan(guarantee)


def test_a_subclass_gets_every_score_and_option():
    options = {"score": "scaled", "by": "g", "sample_weight": "w", "side": "upper", "alpha": 0.2}
    ours, theirs = (
        TRAIN.conformal.fit(FORMULA, method=m, **options) for m in (Halves, pc.CVPlus(2))
    )
    assert ours.predict(TEST).equals(theirs.predict(TEST)) and ours.predict().equals(
        theirs.predict()
    )


@pytest.mark.parametrize("method", [Halves(), InSampleSplit()], ids=repr)
def test_the_explorer_takes_a_subclass_and_shows_its_own_call(method):
    explorer = TRAIN.conformal.explore(FORMULA, method=method)
    assert eval(explorer.code.splitlines()[-1], globals() | {"df": TRAIN}).equals(explorer.result)
    assert type(method).__name__ in explorer.code
