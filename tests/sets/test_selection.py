"""Pruning and bisection give the order statistics of the whole matrix of candidates."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.pool import Ranking
from pdconformal.sets.pruned import PrunedSets
from pdconformal.sets.ranked import RankedSets
from tests.common import ENDS, assert_close, infinite_bounds_allowed


def awkward(kind, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 40 if kind == "wide" else 3))
    if kind == "leverage":
        X = rng.standard_cauchy(X.shape)
    noise = rng.standard_t(1 if kind == "outliers" else 5, n)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + noise)
    if kind == "ties":
        frame = frame.round()
    if kind == "levels":
        frame["f"] = [*"abbccc", *rng.choice(list("uvwxyz"), n - 6)]
    formula = "y ~ " + " + ".join(frame.columns.drop("y"))
    if kind == "spline":
        formula = "y ~ bs(x0, df=5) + x1"
    frame = frame.assign(g=rng.integers(2, size=n), w=rng.uniform(0.1, 3, n))
    return frame.set_axis(seed * n + np.arange(n)), formula


LEVELS = [0.001, 0.3, 0.02, 0.1, 0.305, 0.5, 0.97, 0.6, 0.9, 0.999]


def compare(monkeypatch, fit, new, own):
    def everything():
        parts = [new, None] if own else [new]
        found = [fit.predict(rows, [0.03, 0.3])[ENDS] for rows in parts]
        found += [fit.p_values(rows) for rows in parts]
        return [*found, fit.quantiles(new, LEVELS)]

    fast = everything()
    monkeypatch.setattr(PrunedSets, "quantile", RankedSets.quantile)
    monkeypatch.setattr(PrunedSets, "one_sided_bounds", RankedSets.one_sided_bounds)
    monkeypatch.setattr(PlusSets, "quantile", RankedSets.quantile)
    for kind in (PrunedSets, PlusSets):
        monkeypatch.setattr(kind, "mass_below", RankedSets.mass_below)
    for a, b in zip(fast, everything(), strict=True):
        assert_close(a, b, 1e-11)


OPTIONS = [{}, {"score": "signed", "by": "g"}, {"shift": "w", "sample_weight": "w"}]


@pytest.mark.parametrize("options", OPTIONS, ids=["plain", "signed by", "weighted"])
@pytest.mark.parametrize("kind", ["ties", "outliers", "leverage", "wide", "levels", "spline"])
@pytest.mark.parametrize("method", ["jackknife_plus", "full", "cv_plus", "split", pc.JaB(40)])
@infinite_bounds_allowed()
@pytest.mark.one_case_in(4)
def test_fast_paths_equal_the_plain_one(monkeypatch, method, kind, options):
    monkeypatch.setattr("pdconformal.sets.pruned.SMALL", 0)
    (train, formula), (new, _) = awkward(kind, 400, 0), awkward(kind, 150, 9)
    if kind == "spline" and method == "full":
        new = new.head(40)
    if isinstance(method, pc.JaB) and kind == "spline":
        method = pc.JaB(15)
    fit = train.conformal.fit(formula, method=method, **options)
    compare(monkeypatch, fit, new, own=method in ("jackknife_plus", "full", "split"))


@pytest.mark.parametrize("score", ["absolute", "scaled"])
@pytest.mark.parametrize("kind", ["ties", "outliers"])
@pytest.mark.parametrize("method", [pc.CVPlus(4), pc.JaB(8, "pooled"), pc.JaB(12)])
@infinite_bounds_allowed()
@pytest.mark.one_case_in(3)
def test_fast_paths_with_an_unstable_model(monkeypatch, method, kind, score):
    (train, formula), (new, _) = awkward(kind, 400, 0), awkward(kind, 200, 9)
    fit = train.conformal.fit(formula, method=method, model=DecisionTreeRegressor(), score=score)
    compare(monkeypatch, fit, new, own=False)


@pytest.mark.parametrize(
    ("method", "options", "own", "share"),
    [
        ("jackknife_plus", {}, False, 0.02),
        ("full", {}, False, 0.02),
        ("jab", {}, False, 0.02),
        (pc.JaB(50), {"score": "scaled"}, False, 0.1),
        (pc.JaB(50), {"cluster": "pair"}, True, 0.2),
    ],
)
def test_few_candidates_are_ever_formed(monkeypatch, method, options, own, share):
    (train, formula), (new, _) = awkward("plain", 5000, 0), awkward("plain", 5000, 9)
    formed, without_own = [], Ranking.without_own

    def counted(self, candidates):
        formed.append(candidates.size)
        return without_own(self, candidates)

    monkeypatch.setattr(Ranking, "without_own", counted)
    fit = train.assign(pair=np.arange(5000) // 2).conformal.fit(formula, method=method, **options)
    fit.predict(None if own else new)
    assert 0 < sum(formed) < share * 2 * 5000 * 5000


@pytest.mark.parametrize(
    "method", ["jackknife_plus", "full", "cv_plus", "cross_conformal", "split"]
)
def test_no_n_by_m_matrix_is_held(method):
    (train, formula), (new, _) = awkward("plain", 6000, 0), awkward("plain", 6000, 9)
    tracemalloc.start()
    try:
        fit = train.conformal.fit(formula, method=method)
        fit.predict(new), fit.predict()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6000 * 6000  # one byte a pair
