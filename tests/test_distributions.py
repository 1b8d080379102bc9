"""Quantiles, probabilities and the CRPS, against the literal candidates."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from crepes import ConformalPredictiveSystem
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import pdconformal as pc
from pdconformal.core.runner import FitRunner
from pdconformal.methods import METHODS
from tests import literal
from tests.common import COLUMNS, ENDS, FIVE, FORMULA, assert_close, sample

N = 30
TRAIN, TEST = sample(N), sample(4, 1, 100)
MASK, FOLDS = np.arange(N) % 3 > 0, np.arange(N) % 4
RESAMPLES = list(np.random.default_rng(0).integers(N, size=(25, N)))
SETTINGS = {
    "split": pc.Split(MASK),
    "full": pc.Full(),
    "jackknife_plus": pc.JackknifePlus(),
    "cv_plus": pc.CVPlus(FOLDS),
    "jab": pc.JaB(RESAMPLES),
}
LEVELS = [0.2, 0.35, 0.5, 0.61, 0.8]
OPTIONS = [{}, {"by": "g"}, {"shift": "ratio"}, {"score": pc.Scaled(model=LinearRegression())}]


def candidates(method, data, new, learn):
    """C_i and their masses, for one new row."""
    rows = np.arange(len(data.y))
    if method == "full":  # the response at which the new residual equals row i's

        def gap(y):
            both = data.plus(new._replace(y=np.array([y])))
            residuals = both.y - literal.least_squares(both)(both.X)
            return residuals[:-1] - residuals[-1]

        values, pool = gap(0.0) / (gap(0.0) - gap(1.0)), data
    else:
        if method == "split":
            pairs = literal.by_split(data, MASK, learn)
        elif method == "jab":
            models = [learn(data.take(drawn)) for drawn in RESAMPLES]
            pairs = literal.by_resamples(rows, RESAMPLES, models, "mean")
        else:
            pairs = literal.by_folds(data, FOLDS if method == "cv_plus" else rows, learn)
        _, values, pool = literal.candidates(data, pairs, new, literal.Rule(0.1, side="upper"))
    same = pool.group == new.group[0]
    return values[same], pool.ratio[same]


@pytest.mark.filterwarnings("ignore:.*infinite")
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: str([*options]))
@pytest.mark.parametrize("method", FIVE)
@pytest.mark.one_case_in(3)
def test_they_equal_their_definitions(method, options):
    if method == "full" and "score" in options:
        return
    learn = literal.scaled(literal.least_squares) if "score" in options else literal.plain()
    columns = {k: v for k, v in options.items() if k != "score"}
    data, test = (literal.Data.of(frame, COLUMNS, **columns) for frame in (TRAIN, TEST))
    fit = TRAIN.conformal.fit(FORMULA, method=SETTINGS[method], **options)
    quantiles = fit.quantiles(TEST, LEVELS)
    assert list(quantiles.columns) == LEVELS and quantiles.index.equals(TEST.index)
    scores = []
    for k, label in enumerate(TEST.index):
        values, masses = candidates(method, data, test.take([k]), learn)
        own, y = test.ratio[k], test.y[k]
        for q in map(Fraction, map(str, LEVELS)):
            sign, alpha = (1, 1 - q) if q >= 0.5 else (-1, q)
            expected = sign * literal.q_plus(sign * values, alpha, masses, own)
            assert_close(quantiles.loc[label, float(q)], expected)
        w = masses / masses.sum()
        scores.append(w @ np.abs(values - y) - w @ np.abs(values[:, None] - values) @ w / 2)
    study = TRAIN.conformal.compare(FORMULA, methods=SETTINGS[method], test=TEST, **options)
    assert_close(study["crps"], np.mean(scores))


def test_split_agrees_with_crepes_to_within_one_rank():
    train, new, levels = sample(200), sample(20, 1, 1000), [0.05, 0.3, 0.5, 0.9]
    mask = train.index >= 100
    model = LinearRegression().fit(train.loc[~mask, COLUMNS], train.y[~mask])
    residuals = np.sort(train.y[mask] - model.predict(train.loc[mask, COLUMNS]))
    peer, pred = ConformalPredictiveSystem().fit(residuals), model.predict(new[COLUMNS])
    fit = train.conformal.fit(FORMULA, method=pc.Split(mask))
    theirs = peer.predict(pred, higher_percentiles=[100 * q for q in levels])
    ranks = [
        np.searchsorted(residuals, q - pred[:, None] - 1e-9)
        for q in (theirs, fit.quantiles(new, levels).to_numpy())
    ]
    assert np.abs(np.subtract(*ranks)).max() <= 1


@pytest.mark.parametrize("method", FIVE)
@pytest.mark.one_case_in(4)
def test_probabilities_are_uniform_at_the_true_response(method):
    method = pc.JaB(30) if method == "jab" else method
    frames = (sample(63, seed) for seed in range(100))
    p = [
        f[:60].conformal.fit(FORMULA, method=method).probability(f[60:], below="y") for f in frames
    ]
    assert stats.kstest(np.concatenate(p), "uniform").pvalue > 0.001


class Slopes:
    """Least squares through the origin, which is quick and has no exact solver."""

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(X, y, rcond=None)[0]

    def predict(self, X):
        return X @ self.slopes_


GRID = {"method": pc.Full(5), "model": Slopes()}
FITS = [{"method": name} for name in METHODS] + [
    GRID,
    {"method": pc.Split(delta=0.3), "score": "signed"},
]
FITS += [{"method": "full", "model": KNeighborsRegressor(4)}, {"method": pc.JaB(20, "pooled")}]
FITS += [{"method": "cv_plus", "cluster": "pair"}, {"method": "split", "cluster": "pair"}]


@pytest.mark.parametrize(
    "options", FITS, ids=lambda options: str([*options.values()])[:50].split("<")[0]
)
@pytest.mark.one_case_in(4)
def test_any_side_needs_no_refit(options, monkeypatch):
    train = sample(40).assign(pair=np.arange(40) // 2)
    fit = train.conformal.fit(FORMULA, alpha=0.3, **options)
    for rows in [TEST] if options is GRID else [TEST, None]:
        fit.predict(rows)
        for side in "lower", "upper":
            expected = train.conformal.fit(FORMULA, alpha=0.3, side=side, **options).predict(rows)
            with monkeypatch.context() as patch:
                if options is not GRID:
                    patch.setattr(FitRunner, "fit", lambda *_: pytest.fail("it refitted"))
                result = fit.predict(rows, side=side)
            assert result.summary()["note"].item() == expected.summary()["note"].item()
            if options["method"] != "nested":  # whose inner interval stays two-sided
                assert_close(result[ENDS], expected[ENDS])
            assert_close(getattr(result.explain(result.index[1]), side), result[side].iloc[1])
        if options["method"] not in ("nested", "jackknife_minmax"):
            assert_close(fit.quantiles(rows, 0.7)[0.7], result["upper"])
            chances = [fit.probability(rows, above=t) for t in np.linspace(-3, 9, 7)]
            assert (np.diff(chances, axis=0) <= 1e-12).all()
            assert np.min(chances) > 0 and np.max(chances) <= 1
            assert fit.plot_distribution(rows).to_dict()


@pytest.mark.parametrize("method", FIVE)
def test_units_limits_and_ties(method):
    counts = sample(50).assign(y=np.resize([1, 2, 2, 3, 9], 50))
    fit = counts.conformal.fit("log(y) ~ 1", method=method, clip=(1, 9))
    quantiles = fit.quantiles({"x1": 0}, np.arange(1, 10) / 10).iloc[0]
    assert quantiles.is_monotonic_increasing and quantiles.min() >= 1 and quantiles.max() <= 9
    n = len(fit.scores())
    limits = {"t": [-5, 0, 0.9, 9, math.inf, np.nan]}
    assert_close(
        fit.probability(limits, above="t"), [*[1 - 0.5 / (n + 1)] * 3, *[0.5 / (n + 1)] * 2, np.nan]
    )
    held = counts.y[fit.scores().index]
    assert_close(fit.probability({"x1": 0}, above=2), (held > 2).mean(), 0.01)


def test_many_quantiles_at_once_equal_each_bound():
    train, new = sample(2000), sample(300, 1, 5000)
    levels = [0.001, *np.arange(1, 20) / 20, 0.9999]
    for options in {}, {"by": "g", "shift": "ratio"}:
        fit = train.conformal.fit(FORMULA, method="jackknife_plus", **options)
        with pytest.warns(pc.ConformalWarning) as caught:
            table = fit.quantiles(new, levels)
        *of_lower, of_upper = (str(warning.message) for warning in caught)
        assert "needs at least 9,999" in of_upper and "upper quantiles" in of_upper
        assert ["shift weight" in words for words in of_lower] == ([True] if options else [])
        for q in levels[1:-1:3]:
            side, alpha = ("upper", 1 - q) if q >= 0.5 else ("lower", q)
            assert_close(table[q], fit.predict(new, alpha, side=side)[side], 1e-12)


def test_the_display_says_what_is_calibrated():
    fit = TRAIN.conformal.fit(FORMULA, method="jackknife_plus")
    words = " ".join(repr(fit.quantiles(TEST, [0.5, 0.9])).split())
    assert "on average over rows, not for each row" in words
    assert "For 0.9, as an upper bound: Coverage is at least 80%" in words
    chart = fit.plot_distribution(TEST).to_dict()
    assert "not for each row" in str(chart["title"])
    dots = pd.DataFrame(fit.plot_distribution(TEST).layer[1].data.values)
    assert_close(dots["p"], fit.probability(TEST, below="y"), 1e-5)


def test_quantiles_lose_their_guarantee_when_the_bounds_do():
    fit, new = TRAIN.conformal.fit(FORMULA), sample(40, 1, 100)
    moved = new.assign(y=new["y"] + 100)
    assert np.isnan(fit.predict(moved, side="upper").summary()["guarantee"]).all()
    assert "No guarantee" in repr(fit.quantiles(moved, 0.9))
    assert "calibrated" not in repr(fit.quantiles(moved, 0.9))
    assert "No guarantee" not in repr(fit.quantiles(new, 0.9))


def test_a_chance_that_rests_on_no_rows_is_explained():
    fit = TRAIN.assign(kind="old").conformal.fit(FORMULA, by="kind")
    with pytest.warns(pc.ConformalWarning, match="No calibration row is like 1 row"):
        chances = fit.probability(TEST.assign(kind=["old"] * 3 + ["new"]), above=1e9)
    assert_close(chances, [0.5 / (N + 1)] * 3 + [0.5])


def test_infinite_quantiles_are_explained():
    with pytest.warns(pc.ConformalWarning, match="quantiles are infinite.*alpha >= 0.033"):
        TRAIN.conformal.fit(FORMULA).quantiles(TEST, 0.99)
    fit = TRAIN.assign(odds=1.0).conformal.fit(FORMULA, method="split", shift="odds")
    for level in 0.2, 0.8:
        with pytest.warns(pc.ConformalWarning, match="1 of 4 rows.*shift weight"):
            table = fit.quantiles(TEST.assign(odds=[1, 1, 1, 50]), level)
        assert np.isinf(table[level]).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.quantiles(TEST, [10, 90]), "between 0 and 1"),
        (lambda fit: fit.probability(TEST), "Give a limit"),
        (lambda fit: fit.probability(TEST, above=3, below=1), "must be the smaller"),
        (lambda fit: fit.probability(TEST, above="yy"), "not a column"),
        (lambda fit: fit.probability(TEST, above=[1, 2]), "name of a column"),
        (lambda fit: fit.predict(TEST, side="uper"), "Did you mean 'upper'"),
        (lambda _: TRAIN.conformal.fit(FORMULA, score="quantile").quantiles(), 'score="adaptive"'),
        (lambda _: TRAIN.conformal.fit(FORMULA, method="nested").quantiles(), "no distribution"),
    ],
)
def test_errors(call, words):
    with pytest.raises(pc.ConformalError, match=words):
        call(TRAIN.conformal.fit(FORMULA))
