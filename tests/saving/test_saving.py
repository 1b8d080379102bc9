"""`fit.save` and `pc.load`: the same answers, by the cache and by rebuilding, or a clear error."""

import inspect
import os
import pickle
import threading
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from pdconformal.fitting.options import Options
from pdconformal.methods import METHODS
from tests.saving.common import CACHE, assert_same_result, manifest, members, rewrite, without_cache

N = 80
SECRETS = [b"salary", b"diagnosis", b"Ada Lovelace", b"rare disease", np.float64(1234.5).tobytes()]


def sample(n=N, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.uniform(1, 3, n), "z": rng.normal(size=n)})
    frame["g"], frame["w"] = ["a", "b"] * (n // 2), rng.uniform(1, 2, n)
    frame["site"], frame["fold"] = np.arange(n) // 2, np.arange(n) % 3
    frame["y"] = np.exp(frame["x"] / 2 + rng.normal(size=n) / 4)
    frame.loc[[1, 4], "z"] = frame.loc[7, "y"] = np.nan
    return frame.set_axis(np.arange(n) + 1000 * seed)


def with_secrets(frame):
    diagnosis = pd.Categorical(["rare disease"] * len(frame))
    return frame.assign(salary=1234.5, name="Ada Lovelace", diagnosis=diagnosis)


NEW = sample(10, seed=1)
TREE = DecisionTreeRegressor(max_depth=3, max_features=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.conformal"


def round_trip(fit, path, new=NEW):
    expected = fit.predict(new)
    fit.save(path)
    for name, content in members(path).items():
        assert not [secret for secret in SECRETS if secret in content], name
    cached, rebuilt = pc.load(path), pc.load(without_cache(path))
    assert (
        rebuilt._predictor.options.drawn and not cached._predictor.options.drawn
    )  # each took its path
    for loaded in (cached, rebuilt):
        assert_same_result(loaded, expected, new)
    return rebuilt


@pytest.mark.parametrize("method", [pc.Split(np.arange(N) < 40), pc.CVPlus(KFold(4, shuffle=True))])
def test_own_rows_and_the_guarantee_survive_and_checks_leave_no_trace(path, method):
    fit = with_secrets(sample()).conformal.fit("y ~ x + z", method=method)
    expected = fit.predict()
    words = expected.summary()["note"].item()
    found = assert_same_result(round_trip(fit, path), expected, None)
    assert found.summary()["note"].item() == words


#: For each keyword of `fit`, a value other than its default.
EXAMPLES = {
    "method": pc.CVPlus(4),
    "alpha": [0.3, 0.2],
    "model": TREE,
    "score": pc.Scaled(Ridge(2), "~ w"),
    "side": "lower",
    "by": ["g"],
    "cluster": "site",
    "shift": "w",
    "sample_weight": "w",
    "missing": "impute",
    "clip": (0, 50),
    "random_state": 7,
    "n_jobs": 1,
    "progress": False,
}


def test_every_option_has_an_example_and_a_place_in_the_file(path):
    keywords = set(inspect.signature(sample().conformal.fit).parameters) - {"formula"}
    keywords -= {"family", "empty", "by_class"}  # test_format_2 has these
    assert set(EXAMPLES) == keywords
    sample().conformal.fit("y ~ x").save(path)
    assert set(manifest(path)["settings"]) == keywords
    others = [
        "draws",
        "names",
        "chooses_score",
        "learns_limits",
        "chooses_limits",
        "was_selected",
        "empty",
        "by_class",
    ]
    assert len(fields(Options)) == len([*keywords, *others, "in_estimator"])


@pytest.mark.parametrize("option", EXAMPLES)
@pytest.mark.one_case_in(3)
def test_each_option_survives(path, option):
    options = {"method": "split", "alpha": 0.25, option: EXAMPLES[option]}
    fit = with_secrets(sample()).conformal.fit("log(y) ~ x + z", **options)
    loaded = round_trip(fit, path)
    assert repr(loaded._predictor.options.keywords()) == repr(fit._predictor.options.keywords())


class ByColumn:
    """A splitter that reads a column which the fit does not use."""

    def get_n_splits(self):
        return 3

    def split(self, frame, y):
        for k in range(3):
            yield np.flatnonzero(frame["fold"] != k), np.flatnonzero(frame["fold"] == k)


@pytest.mark.parametrize(
    "options",
    [
        *({"method": name} for name in ["auto", *METHODS]),
        {"method": pc.Split(pd.Series(np.arange(N) % 3 == 0))},
        {"method": pc.Split(0.6, delta=0.2), "score": "quantile"},
        {"method": pc.CVPlus("fold")},
        {"method": pc.CVPlus(list("abcd") * (N // 4))},
        {"method": pc.CVPlus(KFold(4, shuffle=True))},
        {"method": pc.CVPlus(ByColumn())},
        {"method": pc.JaB(list(np.random.default_rng(0).integers(N, size=(30, N))))},
        {"method": pc.JaB(30), "cluster": "site"},
        {"method": "jab", "model": RandomForestRegressor(25)},
        {"model": Lasso(0.01)},
        {"model": HistGradientBoostingRegressor(max_iter=3), "method": "split"},
        {"model": pc.Statsmodels(sm.GLM, family=sm.families.Gamma(sm.families.links.Log()))},
        {"model": pc.Statsmodels(sm.GEE, groups="site"), "method": "split"},
        {"shift": lambda rows: rows["w"] ** 2, "method": "split"},
        {
            "model": make_pipeline(
                make_column_transformer((OneHotEncoder(), ["g"]), remainder=StandardScaler()),
                Ridge(),
            ),
            "method": "split",
            "missing": "drop",
        },
    ],
    ids=lambda options: repr([*options.values()])[:40].partition(" at 0x")[0],
)
@pytest.mark.one_case_in(3)
def test_methods_and_models_survive_without_the_unused_columns(path, options):
    if isinstance(options.get("model"), pc.Statsmodels):
        options = {"method": "split", **options}
    round_trip(with_secrets(sample()).conformal.fit("y ~ x + z + g", alpha=0.3, **options), path)


@pytest.mark.parametrize(
    "options",
    [
        {"method": pc.CVPlus(3), "score": "cumulative", "by": "kind"},
        {"method": "full"},
        {"method": "split", "model": sm.MNLogit},
        {"method": pc.Split(prefit=True), "model": "fitted"},
    ],
    ids=["by class", "full", "statsmodels", "prefit"],
)
@pytest.mark.one_case_in(3)
def test_label_sets_survive(path, options):
    def labelled(frame):
        return frame.assign(kind=pd.cut(frame["y"], [0, 2.2, 3.2, 99], labels=["s", "m", "l"]))

    if options.get("model") == "fitted":
        other = labelled(sample(seed=2)).dropna()
        options = options | {"model": LogisticRegression().fit(other[["x"]], other["kind"])}
    fit = with_secrets(labelled(sample())).conformal.fit("kind ~ x", alpha=0.3, **options)
    round_trip(fit, path, labelled(NEW)[:2])


def test_a_model_fitted_elsewhere_is_kept_as_it_was(path):
    other = sample(40, seed=2).dropna()[["x", "g", "y"]]
    ridge = Ridge().fit(other[["x"]], other["y"])
    for formula, model in [("y ~ x", ridge), ("y ~ x + g", smf.ols("y ~ x + g", other).fit())]:
        r = with_secrets(sample()).conformal.split(formula, model=model, prefit=True)
        ridge.fit(other[["x"]], -other["y"])
        round_trip(r.fit, path)


@pytest.mark.parametrize(
    "columns", [{"pred": "x"}, {"pred": "x", "scale": "w"}, {"lower": "w", "upper": "site"}]
)
@pytest.mark.one_case_in(3)
def test_calibrated_predictions_are_saved_without_a_pickle(path, columns):
    round_trip(with_secrets(sample()).conformal.calibrate("y", **columns).fit, path)
    assert not [name for name in members(path) if name.endswith(".pickle")]


def test_the_dot_stands_for_the_same_columns(path):
    frame = sample()[["w", "x", "z", "g", "fold", "y"]].assign(id=5.0 * np.arange(N) ** 2)
    frame.insert(1, "X", np.arange(N)[::-1])  # as the first column, it would pass for row numbers
    frame.insert(0, "Unnamed: 0", np.arange(N))
    fit = frame.conformal.fit(
        "y ~ . - w - id + log(x)", model=TREE, method=pc.CVPlus("fold"), missing="impute"
    )
    loaded = round_trip(fit, path, NEW.assign(X=3))
    assert list(loaded.predict().columns[:6]) == ["X", "x", "z", "g", "fold", "y"]


def test_later_changes_to_the_callers_objects_do_not_reach_the_file(path):
    model, mask, knots = Ridge(1), np.arange(N) % 2 == 0, [1.5, 2]
    fit = sample().conformal.fit("y ~ bs(x, knots=knots)", model=model, method=pc.Split(mask))
    model.set_params(alpha=1e6)
    mask[:20], knots[0] = True, 1.1
    round_trip(fit, path)


@pytest.mark.parametrize("method", ["split", "cv_plus", pc.JaB(20), "nested", pc.Full(3)], ids=repr)
@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.one_case_in(2)
def test_a_rebuilt_fit_does_not_depend_on_numpys_streams(path, monkeypatch, method, cluster):
    if cluster and method not in ("split", "cv_plus", pc.JaB(20)):
        method = "cross_conformal"
    fit = sample().conformal.fit("y ~ x + w", model=TREE, method=method, cluster=cluster, alpha=0.3)
    expected = fit.predict(NEW[:3])
    fit.save(path)
    monkeypatch.setattr(np.random, "default_rng", lambda _: np.random.Generator(np.random.SFC64(1)))
    pd.testing.assert_frame_equal(pc.load(without_cache(path)).predict(NEW[:3]), expected)


class Counted(DecisionTreeRegressor):
    fits = 0

    def fit(self, X, y):
        Counted.fits += 1
        return super().fit(X, y)


@pytest.mark.parametrize("method", ["cv_plus", pc.Full(3)], ids=repr)
def test_loading_refits_only_if_the_cache_is_of_no_use(path, method):
    def fits_to_load():
        Counted.fits = 0
        assert pc.load(path).n == N - 1
        return Counted.fits

    sample().conformal.fit("y ~ x", model=Counted(), method=method, random_state=1).save(path)
    another = members(path)[CACHE]
    sample().assign(y=lambda d: -d["y"]).conformal.fit(
        "y ~ x", model=Counted(), method=method
    ).save(path)
    own = members(path)[CACHE]
    assert fits_to_load() == 0
    pc.load(path).save(path)
    assert fits_to_load() == 0
    for cache in (own[:200], another):
        rewrite(path, {CACHE: cache})
        assert fits_to_load() > 0
    rewrite(path, {CACHE: own}, cache="of another release")
    assert fits_to_load() > 0


def test_a_rebuilt_fit_that_disagrees_says_so(path):
    sample().conformal.fit("y ~ x", model=Ridge(1)).save(path)
    stored = manifest(path)
    stored["settings"]["model"]["parameters"]["alpha"] = 50
    rewrite(path, settings=stored["settings"], written_by={"numpy": "1.0"}, cache="older")
    with pytest.warns(pc.ConformalWarning, match=r"disagrees.* by up to \d.*numpy 1\.0"):
        assert pc.load(path).n == N - 1


def test_a_function_is_stored_and_can_be_supplied_under_another_python(path):
    power = 2

    def bend(x):
        return x**power

    fit = sample().conformal.fit("y ~ bend(x) + np.sin(w)")
    round_trip(fit, path)
    variables = manifest(path)["variables"]
    variables["bend"]["python"] = "cpython 2.7"
    rewrite(path, variables=variables)
    with pytest.raises(pc.ConformalError, match=r"'bend' cannot be restored.*2\.7.*objects="):
        pc.load(path)
    assert_same_result(pc.load(path, objects={"bend": bend}), fit.predict(NEW), NEW)
    with pytest.warns(pc.ConformalWarning, match="disagrees"):
        pc.load(path, objects={"bend": np.exp})
    with pytest.raises(pc.ConformalError, match="Did you mean 'bend'"):
        pc.load(path, objects={"bent": bend})


def test_a_frame_that_rides_along_in_a_variable_is_pointed_out(path):
    frame = with_secrets(sample())
    fit = frame.conformal.fit("y ~ x", shift=lambda rows: rows["x"] / frame["x"].mean())
    with pytest.warns(pc.ConformalWarning, match="holds the columns 'z'"):
        fit.save(path)


def test_bad_files_get_clear_errors(path):
    fit = sample().conformal.fit("y ~ x")
    fit.save(path)
    whole = path.read_bytes()
    flipped = whole[:300] + bytes([whole[300] ^ 1]) + whole[301:]
    cuts = [whole[:size] for size in (0, 3, 40, len(whole) // 2, len(whole) - 1)]
    np.savez(path.with_suffix(".npz"), x=[1])
    for content, words in [
        *((content, "truncated or damaged") for content in [*cuts, flipped]),
        (b"x,y\n1,2\n", "not a saved pdconformal fit"),
        (path.with_suffix(".npz").read_bytes(), "not a saved pdconformal fit"),
        (pickle.dumps(fit), "looks like a pickle"),
    ]:
        path.write_bytes(content)
        with pytest.raises(pc.ConformalError, match=words):
            pc.load(path)
    path.write_bytes(whole)
    with pytest.raises(pc.ConformalError, match="format 3, from a newer version"):
        pc.load(rewrite(path, format=3))
    with pytest.raises(FileNotFoundError):
        pc.load(path.with_name("absent"))


class Fragile:
    def __init__(self):
        self.column = "w"

    def __call__(self, rows):
        return rows[self.column]

    def __setstate__(self, state):
        raise RuntimeError("no connection")


def test_a_function_that_would_not_open_is_refused_with_no_advice_about_loading(path):
    fit = sample().conformal.fit("y ~ x", shift=Fragile(), method="split")
    with pytest.raises(pc.ConformalError, match="no connection.*survives pickling") as error:
        fit.save(path)
    assert "pc.load" not in str(error.value) and not path.exists()


def test_a_column_with_a_number_for_a_label_lets_no_secret_through(path):
    frame = with_secrets(sample())
    frame[0] = 1
    round_trip(frame.conformal.fit("y ~ x", model=TREE, method="split"), path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    fit, lock = sample().conformal.fit("y ~ x"), threading.Lock()
    fit.save(path)
    before = path.read_bytes()
    locked = sample().conformal.fit("y ~ x", shift=lambda rows: rows["w"] + lock.locked())
    with pytest.raises(pc.ConformalError, match="cannot be saved.*lock"):
        locked.save(path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        sample().conformal.fit("y ~ w").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
