"""`cluster=`: whole clusters are held out, and each has one unit of weight."""

from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from tests import literal
from tests.common import COLUMNS, ENDS, FORMULA, assert_close, assert_is_the_set, sample

ALPHA, SHOWN = 0.3, ["pred", *ENDS]


def clustered(count, seed=0, start=0):
    rng = np.random.default_rng(seed)
    cluster = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 7, count)))
    frame = sample(len(cluster), seed, start)
    effect = 2 * rng.normal(size=count)[cluster]
    return frame.assign(y=frame.y + effect, subject=[f"s{seed}-{g}" for g in cluster])


TRAIN, TEST = clustered(18), clustered(2, 1, 100).head(3)
UNIT = pd.factorize(TRAIN.subject)[0]
MASK, FOLDS = UNIT % 2 == 0, UNIT % 4
DRAWS = np.random.default_rng(0).integers(18, size=(40, 18))
RESAMPLES = [np.concatenate([np.flatnonzero(g == UNIT) for g in drawn]) for drawn in DRAWS]
METHODS = {
    "split": pc.Split(MASK),
    "jackknife_plus": pc.JackknifePlus(),
    "cv_plus": pc.CVPlus(FOLDS),
    "cross": pc.CrossConformal(FOLDS),
    "jab": pc.JaB(RESAMPLES),
}
SCORES = {
    "absolute": ("absolute", literal.plain()),
    "signed": ("signed", literal.plain()),
    "scaled": (pc.Scaled(model=Ridge(0)), literal.scaled(literal.least_squares)),
    "quantile": (pc.Quantile(levels=(0.213, 0.791)), literal.quantiles((0.213, 0.791))),
}


def definition(method, data, keep, learn, rule, own_part=None):
    """The method on the rows in `keep`. Each row's mass stands where the shift weights would."""
    rows = np.flatnonzero(keep)
    if method == "split":
        pairs = literal.by_split(data, own_part == MASK if own_part is not None else MASK, learn)
        pairs = [pair for pair in pairs if keep[pair[0]]]
    elif method == "jab":
        resamples = [drawn for drawn in RESAMPLES if keep[drawn].all()]
        pairs = literal.by_resamples(
            rows, resamples, [learn(data.take(r)) for r in resamples], "mean"
        )
    else:
        data, folds = data.take(rows), (UNIT if method == "jackknife_plus" else FOLDS)[rows]
        pairs = literal.by_folds(data, folds, learn)
    if method == "cross":
        return lambda new: partial(literal.cross_accepts, data, pairs, new, rule)
    return lambda new: literal.plus(data, pairs, new, rule)


CASES = [(score, {}) for score in SCORES]
CASES += [("absolute", {"side": "lower", "sample_weight": "w"}), ("absolute", {"by": "g"})]


@pytest.mark.filterwarnings("ignore:.*infinite")
@pytest.mark.parametrize(("score", "options"), CASES, ids=str)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.one_case_in(4)
def test_each_method_equals_its_definition(method, score, options):
    name, learn = SCORES[score]
    fit = TRAIN.conformal.fit(
        FORMULA, method=METHODS[method], score=name, alpha=ALPHA, cluster="subject", **options
    )
    columns = {k: v for k, v in options.items() if k != "side"}
    data, test = (literal.Data.of(frame, COLUMNS, **columns) for frame in (TRAIN, TEST))
    sizes = TRAIN.groupby(["subject", *["g"] * ("by" in options)])["y"].transform("size")
    data = data._replace(ratio=np.array([Fraction(1, size) for size in sizes]))
    rule = literal.Rule(ALPHA, score == "signed", options.get("side", "both"))

    def check(rows, expected):
        if callable(expected):
            assert_is_the_set(fit.sets(rows), expected, [-9.01, 3.01, 15.01])
        else:
            assert_close(fit.predict(rows)[ENDS].iloc[0], expected, 1e-6)
        ends = fit.sets(rows).to_numpy().ravel()
        for y in np.add.outer(ends[np.isfinite(ends)], [-1e-6, 1e-6]).ravel():
            if rows.index[0] in TEST.index:
                inside = any(low <= y <= high for low, high in ends.reshape(-1, 2))
                assert (fit.p_values(rows.assign(y=y)).item() > ALPHA) == inside

    for_new = definition(method, data, np.ones(len(TRAIN), bool), learn, rule)
    for k in range(2):
        check(TEST.iloc[[k]], for_new(test.take([k])))

    # An own row is predicted as if its cluster were new.
    i, own = int(np.argmax(sizes)), fit.predict()
    if method != "jackknife_plus" or score in ("absolute", "signed"):  # otherwise in blocks
        keep = FOLDS[i] != FOLDS if method in ("cv_plus", "cross") else UNIT[i] != UNIT
        row = data.take([i])._replace(ratio=np.ones(1))
        check(TRAIN.iloc[[i]], definition(method, data, keep, learn, rule, MASK[i])(row))
    if method != "cross":
        assert ((fit.p_values() > ALPHA) == own["covered"]).all()
    assert_close((lambda how: [how.lower, how.upper])(own.explain(i)), own[ENDS].iloc[i])


@pytest.mark.parametrize("method", ["split", "jackknife_plus", pc.CVPlus(3), pc.JaB(60), "nested"])
@pytest.mark.one_case_in(4)
def test_an_own_rows_interval_ignores_its_whole_cluster(method):
    frame = clustered(30)
    mates = frame.subject == frame.subject.mode()[0]
    options = {
        "method": method,
        "cluster": "subject",
        "alpha": 0.4,
        "model": KNeighborsRegressor(3),
    }
    a, b = (
        f.conformal.fit(FORMULA, **options).predict()
        for f in (frame, frame.assign(y=frame.y + 50 * mates))
    )
    assert_close(a.loc[mates, SHOWN], b.loc[mates, SHOWN])


@pytest.mark.parametrize("method", ["split", "jackknife_plus", "cv_plus", "cross_conformal", "jab"])
@pytest.mark.parametrize("model", [None, RandomForestRegressor(40, max_depth=2)])
@pytest.mark.one_case_in(2)
def test_one_row_in_each_cluster_is_the_plain_method(method, model):
    if model is not None and method not in ("split", "jab"):
        return
    frame = sample(40).assign(id=lambda f: f.index[::-1])
    plain, single = (
        frame.conformal.fit(FORMULA, method=method, model=model, cluster=c) for c in (None, "id")
    )
    for rows in None, TEST:
        a, b = plain.predict(rows), single.predict(rows)
        assert a.equals(b) and a.summary()["guarantee"].item() == b.summary()["guarantee"].item()


@pytest.mark.filterwarnings("ignore:No training row has")
@pytest.mark.parametrize("model", [None, Ridge(2)])
@pytest.mark.parametrize(
    "formula", [FORMULA, "y ~ x1 + site", "y ~ x1 + x2 + offset(ratio) + subject"]
)
@pytest.mark.one_case_in(3)
def test_block_updates_equal_refits(formula, model, monkeypatch):
    monkeypatch.setattr("pdconformal.sets.pruned.SMALL", 0)
    train, new = clustered(25, 2), clustered(5, 3, 1000).assign(site="b")
    train = train.assign(
        site=np.where(train.subject < "s2-1", "a", np.resize(["b", "c"], len(train)))
    )
    train.loc[5, "x1"] = 1e6
    options = {
        "model": model,
        "cluster": "subject",
        "side": "upper",
        "sample_weight": "w",
        "alpha": [0.1, 0.4],
    }
    # Cross-conformal has no closed form, and with one tail it is jackknife+.
    closed, refits = (
        train.conformal.fit(formula, method=method, **options).predict(new)
        for method in ("jackknife_plus", pc.CrossConformal(25))
    )
    assert_close(closed[["pred", "upper"]], refits[["pred", "upper"]], 1e-7)


@pytest.mark.parametrize("formula", ["y ~ x1 + x2", "y ~ 0 + x1 + x2", "y ~ 1"])
@pytest.mark.parametrize("score", ["absolute", "signed"])
@pytest.mark.one_case_in(2)
def test_many_rows_equal_a_weighted_quantile_of_refits(formula, score):
    """At this size most candidates are pruned, and a pilot narrows the window further."""
    rng = np.random.default_rng(0)
    subject = rng.choice(25, 1500, p=rng.dirichlet(np.full(25, 5)))
    X = np.column_stack([np.ones(3500), rng.normal(size=(3500, 2))])
    y = X[:1500].sum(axis=1) + rng.normal(size=25)[subject] + rng.normal(size=1500)
    frame = pd.DataFrame(X[:, 1:], columns=["x1", "x2"])
    train = frame[:1500].assign(y=y, subject=subject)
    found = train.conformal.jackknife_plus(
        formula, new_data=frame[1500:], cluster="subject", score=score, alpha=0.25
    )

    X = X[:, [formula != "y ~ 0 + x1 + x2", *[formula != "y ~ 1"] * 2]]
    fits = [np.linalg.lstsq(X[:1500][subject != g], y[subject != g])[0] for g in range(25)]
    held_out = X @ np.transpose(fits)
    residuals, mass = y - held_out[np.arange(1500), subject], 1 / np.bincount(subject)[subject] / 26
    for sign, end in (-1, "lower"), (1, "upper"):
        scores, level = (abs(residuals), 0.75) if score == "absolute" else (sign * residuals, 0.875)
        candidates = sign * held_out[1500:, subject] + scores
        order = np.argsort(candidates, axis=1)
        first = order[np.arange(2000), (np.cumsum(mass[order], axis=1) < level).sum(axis=1)]
        assert_close(found[end], sign * candidates[np.arange(2000), first])


def test_guarantees_and_cost():
    frame = clustered(40).drop(columns=["g", "w", "ratio"])

    def summary(method, **options):
        fit = frame.conformal.fit("y ~ .", method=method, cluster="subject", **options)
        return fit.predict(TEST[COLUMNS]).summary().iloc[0]

    auto = summary("auto")
    assert (auto["method"], auto["n_fits"], auto["guarantee"]) == ("jackknife_plus", 1, 0.8)
    assert "for a row of a new cluster, if the clusters are exchangeable" in auto["note"]
    assert summary("split")["guarantee"] == 0.9 and summary("jab")["guarantee"] == 0.8
    for method in pc.CVPlus(5), pc.CrossConformal(5):
        assert_close(summary(method)["guarantee"], 0.8 - 2 * 0.9 * 4 / 45)
    assert np.isnan(summary("jackknife_minmax")["guarantee"])
    assert summary(pc.CVPlus(GroupKFold(4, shuffle=True)))["guarantee"] > 0.6
    assert summary(pc.CVPlus("subject"))["guarantee"] == 0.8


def test_rows_of_training_clusters_are_counted():
    fit = TRAIN.conformal.fit(FORMULA, cluster="subject")
    mixed = TEST.assign(subject=["new", "s0-1", "s0-2"])
    assert "leaves out the 2 rows from clusters" in fit.predict(mixed).summary()["note"].item()
    only = fit.predict(mixed[1:]).summary().iloc[0]
    assert np.isnan(only["guarantee"]) and "these 2 rows belong to clusters" in only["note"]


def test_new_clusters_are_covered_where_row_by_row_folds_fail():
    def make(rows, rng):
        g = np.arange(rows) // 8
        x, effect = rng.normal(size=(2, g.max() + 1))[:, g]
        noise = 0.1 * rng.normal(size=(2, rows))
        return pd.DataFrame({"subject": g, "x": x + noise[0] / 100, "y": effect + noise[1]})

    options = {"n": 240, "n_test": 160, "repeats": 25, "model": DecisionTreeRegressor()}
    by_row = pc.simulate(make, "y ~ x", methods=pc.CVPlus(5), **options).summary()
    whole = pc.simulate(
        make, "y ~ x", methods=["split", pc.CVPlus(5)], cluster="subject", **options
    ).summary()
    assert by_row["coverage"].item() < 0.5
    assert (whole["coverage"] + 3 * whole["coverage_se"] > 0.9).all()


def test_studies_and_the_explorer_test_on_whole_clusters():
    frame = clustered(40)
    study = frame.conformal.compare(FORMULA, cluster="subject", repeats=2)
    assert study["guarantee"].notna().all() and not study["note"].str.contains("leaves out").any()
    folds = frame.conformal.choose_folds(FORMULA, cluster="subject", folds=[5, "n"], repeats=1)
    assert folds["folds"].tolist() == [5, 30]
    explorer = frame.conformal.explore(FORMULA, cluster="subject")
    assert eval(explorer.code).equals(explorer.result)


def test_too_few_clusters_gives_the_number_needed():
    assert np.isfinite(
        clustered(9).conformal.jackknife_plus(FORMULA, cluster="subject", new_data=TEST)["width"]
    ).all()
    with pytest.warns(pc.ConformalWarning, match="at least 9 calibration clusters and there are 8"):
        result = clustered(8).conformal.jackknife_plus(FORMULA, cluster="subject", new_data=TEST)
    assert np.isinf(result["width"]).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "y ~ x1 + (1 | subject)"}, 'cluster="subject"'),
        ({"formula": "y ~ x1 + cluster(subject)"}, "column in cluster="),
        ({"groups": "subject"}, "Use cluster= to hold"),
        ({"method": pc.CVPlus(GroupKFold(3))}, "cluster="),
        ({"method": pc.CVPlus("subject")}, "cluster='subject'"),
        ({"cluster": "subject", "method": "full"}, "Use jackknife_plus"),
        ({"cluster": "subject", "method": pc.Split(delta=0.1)}, "cluster=: delta"),
        ({"cluster": "subject", "shift": "ratio"}, "cannot be used with shift"),
        ({"cluster": "subject", "method": pc.CVPlus(19)}, "more than the 18 clusters"),
        ({"cluster": "subject", "method": pc.CVPlus(KFold(3))}, "separates rows of the same"),
        ({"cluster": "subject", "method": pc.Split(TRAIN.x1 > 0)}, "separates rows of the same"),
        ({"cluster": "gappy"}, "missing in the rows 3, 7"),
        ({"cluster": "y"}, "is the response"),
        ({"cluster": "subjects"}, "Did you mean 'subject'"),
    ],
)
def test_errors_lead_to_the_right_call(options, words):
    frame = TRAIN.assign(gappy=TRAIN.subject.mask(TRAIN.index.isin([3, 7])))
    with pytest.raises(pc.ConformalError, match=words):
        frame.conformal.fit(**{"formula": FORMULA, **options})


def test_a_balanced_design_in_new_clusters_is_not_taken_for_the_training_rows():
    day, subject = np.tile(np.arange(5), 16), np.repeat(np.arange(16), 5)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": day, "subject": subject, "y": day + rng.normal(size=80)})
    train, new = frame[:60], frame[60:].reset_index(drop=True)
    fit = train.conformal.fit("y ~ day", cluster="subject")
    assert_close(fit.predict(new.drop(columns="y"))[ENDS], fit.predict(new)[ENDS])
    for columns in (["day", "subject"], ["day"]):
        assert_close(fit.predict(train[columns])[ENDS], fit.predict()[ENDS])


def test_copies_within_a_cluster_do_not_narrow_the_limits_on_coverage():
    new = sample(12, 1, 100).assign(subject=range(12), y=lambda d: d.y + 9 * (d.subject < 3))
    copies = pd.concat([new] * 20, ignore_index=True)
    fit = TRAIN.conformal.fit(FORMULA, cluster="subject", alpha=ALPHA)
    once, often = (fit.predict(rows).coverage() for rows in (new.drop(columns="subject"), copies))
    assert (often["n"].item(), often["n_effective"].item()) == (240, 12)
    shown = ["coverage", "ci_lower", "ci_upper"]
    assert_close(often[shown], once[shown])
    assert "Each cluster counts once" in fit.predict(new).summary()["note"].item()

    options = {"cluster": "subject", "alpha": ALPHA, "methods": ["split", "jackknife_plus"]}
    once, often = (
        TRAIN.conformal.compare(FORMULA, test=rows, **options).summary()
        for rows in (new.drop(columns="subject"), copies)
    )
    assert_close(often[["coverage_se", "difference_se"]], once[["coverage_se", "difference_se"]])
