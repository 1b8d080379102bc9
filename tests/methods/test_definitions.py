"""Every method, score and option against its literal definition, and the own-row rule."""

import itertools
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import pdconformal as pc
from pdconformal.core.splitter import Splitter
from pdconformal.core.units import Units
from tests import literal
from tests.common import (
    COLUMNS,
    ENDS,
    FORMULA,
    assert_close,
    assert_is_the_set,
    infinite_bounds_allowed,
    sample,
)

N, ALPHA, LEVELS = 26, 0.4, (0.213, 0.791)
TRAIN, TEST = sample(N), sample(3, seed=1, start=100)
RNG = np.random.default_rng(0)
MASK, FOLDS = np.arange(N) % 4 < 2, RNG.integers(3, size=N)
RESAMPLES = list(RNG.integers(N, size=(16, N)))
GRID = np.linspace(-4, 10, 6)

METHODS = {
    "split": pc.Split(MASK),
    "split_delta": pc.Split(MASK, delta=0.4),
    "jackknife_plus": pc.JackknifePlus(),
    "cv_plus": pc.CVPlus(FOLDS),
    "jab_mean": pc.JaB(RESAMPLES),
    "jab_median": pc.JaB(RESAMPLES, "median"),
    "jab_pooled": pc.JaB(RESAMPLES, "pooled"),
    "jackknife": pc.Jackknife(),
    "minmax": pc.JackknifeMinmax(),
    "naive": pc.Naive(),
    "classical": pc.Classical(),
    "nested": pc.Nested(pc.CVPlus(FOLDS), holdout=0.4),
    "cross": pc.CrossConformal(FOLDS),
    "aggregated": pc.Aggregated(5),
    "full": pc.Full(),
    "full_grid": pc.Full(GRID),
}
SCORES = {
    "absolute": ("absolute", literal.plain()),
    "signed": ("signed", literal.plain()),
    "scaled": (pc.Scaled(model=LinearRegression()), literal.scaled(literal.least_squares)),
    "quantile": (pc.Quantile(levels=LEVELS), literal.quantiles(LEVELS)),
}
OPTIONS = {
    "none": {},
    "upper": {"side": "upper"},
    "lower": {"side": "lower"},
    "by": {"by": "g"},
    "shift": {"shift": "ratio"},
    "weights": {"sample_weight": "w"},
    "all": {"by": "g", "shift": "ratio", "sample_weight": "w"},
}


def refusal(method, score, options):
    """The word that the refusal must have, if the combination makes no sense."""
    if method in ("full", "full_grid", "classical") and score in ("scaled", "quantile"):
        return score
    if method == "classical" and "by" in options:
        return "by="
    if method in ("classical", "aggregated", "split_delta") and "shift" in options:
        return "shift="
    return None


def make(frame, method, score, options):
    # In a Pipeline, least squares has no closed form.
    model = make_pipeline(LinearRegression()) if method == "full_grid" else None
    return frame.conformal.fit(
        FORMULA, method=METHODS[method], model=model, score=SCORES[score][0], alpha=ALPHA, **options
    )


def definition(method, data, learn, rule, fit):
    """A function from a new row to its bounds or, for sets, to a rule that accepts responses."""
    rows = np.arange(len(data.y))
    if method == "classical":
        return lambda new: literal.classical(data, new, rule)
    if method.startswith("full"):
        grid = GRID if method == "full_grid" else None
        return lambda new: partial(
            literal.full_accepts, data, literal.least_squares, new, rule, grid=grid
        )
    if method == "aggregated":
        draws = Splitter(Units(len(rows)), (0,)).resamples(5)
        resamples = [draws[b] for b in range(5)]
        models = [learn(data.take(drawn)) for drawn in resamples]
        return lambda new: partial(literal.aggregated_accepts, data, resamples, models, new, rule)
    if method == "cross":
        pairs = literal.by_folds(data, FOLDS, learn)
        return lambda new: partial(literal.cross_accepts, data, pairs, new, rule)
    if method in ("jackknife", "minmax", "naive"):
        full = learn(data)
        pairs = (
            [(i, full) for i in rows] if method == "naive" else literal.by_folds(data, rows, learn)
        )
        models = [model for _, model in pairs] if method == "minmax" else [full]
        return lambda new: literal.widened(data, pairs, models, new, rule)
    if method == "nested":
        return nested(data, np.isin(rows, fit.scores().index), learn, rule)
    if method.startswith("split"):
        pairs = literal.by_split(data, MASK, learn)
    elif method.startswith("jab"):
        models = [learn(data.take(drawn)) for drawn in RESAMPLES]
        pairs = literal.by_resamples(rows, RESAMPLES, models, method[4:])
    else:
        pairs = literal.by_folds(data, FOLDS if method == "cv_plus" else rows, learn)
    return lambda new: literal.plus(data, pairs, new, rule)


def nested(data, held, learn, rule):
    rest, pool = data.take(~held), data.take(held)
    pairs = literal.by_folds(rest, FOLDS[~held], learn)
    inner = [literal.plus(rest, pairs, pool.take([i]), rule) for i in range(held.sum())]
    below, above = rule.scores((0, *np.transpose(inner), 1), pool.y)

    def interval(new):
        low, high = literal.plus(rest, pairs, new, rule)
        with np.errstate(invalid="ignore"):  # an infinite inner end stays infinite
            lows, highs = np.fmax(low - below, -np.inf), np.fmin(high + above, np.inf)
        return rule.interval(lows, highs, pool, new)

    return interval


def own_definition(method, score, data, learn, rule, i):
    """What row i gets, where the method has a rule of its own; otherwise it is dealt a block."""
    rows, new = np.arange(N), data.take([i])
    if method == "full" or (method == "jackknife_plus" and score in ("absolute", "signed")):
        return definition(method, data.take(rows != i), learn, rule, None)(new)
    if method.startswith("split"):
        pairs = literal.by_split(data, MASK[i] == MASK, learn)
        return literal.plus(data, [pair for pair in pairs if pair[0] != i], new, rule)
    if method in ("cv_plus", "cross"):
        rest = data.take(FOLDS[i] != FOLDS)
        pairs = literal.by_folds(rest, FOLDS[FOLDS[i] != FOLDS], learn)
        if method == "cross":
            return partial(literal.cross_accepts, rest, pairs, new, rule)
        return literal.plus(rest, pairs, new, rule)
    if method.startswith("jab"):
        resamples = [drawn for drawn in RESAMPLES if i not in drawn]
        models = [learn(data.take(drawn)) for drawn in resamples]
        pairs = literal.by_resamples(rows[rows != i], resamples, models, method[4:])
        return literal.plus(data, pairs, new, rule)
    return None


def check(expected, bounds, pieces):
    if callable(expected):
        assert_is_the_set(pieces, expected, np.linspace(-12, 18, 7) + 0.01)
        assert_close(bounds, [pieces["lower"].min(), pieces["upper"].max()])
    else:
        assert_close(bounds, expected if expected[0] <= expected[1] else [np.nan] * 2, 1e-6)


@pytest.mark.parametrize("method, score, option", list(itertools.product(METHODS, SCORES, OPTIONS)))
@infinite_bounds_allowed()
@pytest.mark.one_case_in(8)
def test_combination(method, score, option):
    options = OPTIONS[option]
    if word := refusal(method, score, options):
        with pytest.raises(pc.ConformalError, match=word):
            make(TRAIN, method, score, options)
        return
    fit = make(TRAIN, method, score, options)
    columns = {name: value for name, value in options.items() if name != "side"}
    data, test = (literal.Data.of(frame, COLUMNS, **columns) for frame in (TRAIN, TEST))
    delta = 0.4 if method == "split_delta" else None
    rule = literal.Rule(ALPHA, score == "signed", options.get("side", "both"), delta)
    learn = SCORES[score][1]

    result, sets = fit.predict(TEST), fit.sets(TEST)
    expected = definition(method, data, learn, rule, fit)
    for place, label in enumerate(TEST.index):
        check(expected(test.take([place])), result.loc[label, ENDS], sets.loc[[label]])

    # A response is in the set exactly when its p-value exceeds alpha, up to each very end.
    for label in TEST.index[:2]:
        pieces = sets.loc[[label]].to_numpy()
        ends = pieces[np.isfinite(pieces)]
        y = np.concatenate([ends, ends - 1e-6, ends + 1e-6, [-30, 3, 30]])
        p = fit.p_values(TEST.loc[[label] * len(y)].assign(y=y))
        assert (p > ALPHA).tolist() == [any(a <= v <= b for a, b in pieces) for v in y]

    i = 7
    own, own_sets = fit.predict(TRAIN.iloc[[i]]), fit.sets(TRAIN.iloc[[i]])
    if (expected := own_definition(method, score, data, learn, rule, i)) is not None:
        check(expected, own[ENDS].iloc[0], own_sets)
    inside = (own_sets["lower"] <= TRAIN.y[i]) & (TRAIN.y[i] <= own_sets["upper"])
    assert (fit.p_values(TRAIN.iloc[[i]]).item() > ALPHA) == inside.any()
    moved = TRAIN.assign(y=TRAIN.y + 100 * (TRAIN.index == i))
    after = make(moved, method, score, options).predict(moved.iloc[[i]])
    assert_close(after[["pred", *ENDS]], own[["pred", *ENDS]])
