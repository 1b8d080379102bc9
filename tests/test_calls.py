"""The front door: what a call returns, and what it says about bad input."""

import inspect
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit

import pdconformal as pc
from pdconformal.methods import METHODS
from tests import literal
from tests.common import COLUMNS, ENDS, FIVE, FORMULA, assert_close, infinite_bounds_allowed, sample

TRAIN, TEST = sample(50), sample(6, 1, 100)
OUT = ["pred", *ENDS]


def call(frame, method, formula=FORMULA, **options):
    return getattr(frame.conformal, method)(formula, **options)


@pytest.mark.parametrize("method", FIVE)
def test_the_headline_call(method):
    penguins = pc.datasets.load("penguins")
    result = call(penguins, method, "body_mass_g ~ flipper_length_mm + species")
    assert isinstance(result, pc.IntervalFrame)
    assert list(result.columns) == [*penguins.columns, *OUT, "width", "covered"]
    pd.testing.assert_frame_equal(result[penguins.columns], pc.datasets.load("penguins"))
    assert result.index[result["lower"].isna()].tolist() == [3, 271]
    assert result["covered"].dtype == "boolean" and result["covered"].isna().sum() == 2
    assert result.summary()[["method", "n", "n_dropped"]].values.tolist() == [[method, 342, 2]]
    assert 1150 < result["width"].mean() < 1350  # the classical interval is 1,245 wide


@pytest.mark.parametrize("method", FIVE)
def test_named_calls_are_fit_then_predict(method):
    fit = TRAIN.conformal.fit(FORMULA, method=method, random_state=3)
    both = call(TRAIN, method, new_data=TEST, alpha=[0.1, 0.3], random_state=3)
    assert both.index.tolist() == [*TEST.index] * 2
    for alpha, part in both.groupby("alpha"):
        pd.testing.assert_frame_equal(part.drop(columns="alpha"), fit.predict(TEST, alpha).copy())


@pytest.mark.parametrize("name", [*FIVE, "fit", "calibrate", "forecast", "compare", "explore"])
def test_help_shows_every_option(name):
    function = getattr(TRAIN.conformal, name)
    _, *options = inspect.signature(function).parameters.values()
    assert {"alpha", "side", "clip"} <= {p.name for p in options}
    assert all(p.kind is p.KEYWORD_ONLY and p.name in function.__doc__ for p in options)


BAD = [
    ({"alpha": 90}, "use alpha=0.1"),
    ({"alpha": 5}, "use alpha=0.05"),
    ({"alpha": 0}, "not between 0 and 1"),
    ({"alpha": np.nan}, "not between 0 and 1"),
    ({"alpha": "0.1"}, "not a number"),
    ({"alpha": None}, "not a number"),
    ({"alpha": [0.1, 1]}, "not between 0 and 1"),
    ({"alpha": []}, "asks for nothing"),
    ({"method": "jackknife+"}, "Did you mean 'jackknife_plus'"),
    ({"method": 3}, "Choose from 'auto'"),
    ({"score": "scald"}, "Did you mean 'scaled'"),
    ({"side": "left"}, "'both', 'upper', 'lower'"),
    ({"formula": "y ~ x11"}, "x1"),
    ({"formula": "log(g) ~ x1"}, "numeric"),
    ({"random_state": 0.5}, "whole number"),
    ({"n_jobs": 0}, "number of workers"),
    ({"by": "gg"}, "Did you mean 'g'"),
    ({"by": TRAIN.g}, "name of a column"),
    ({"by": "y"}, "'y' is the response"),
    ({"shift": "x1"}, "shift column 'x1' is negative"),
    ({"shift": "gap"}, "shift column 'gap' is missing in the rows 4"),
    ({"shift": "zero"}, "shift column 'zero' is zero in every row"),
    ({"shift": lambda rows: rows.y}, "without the response"),
    ({"shift": lambda rows: rows.w / rows.w.sum()}, "depends on the other rows"),
    ({"shift": lambda rows: [1, 2]}, "2 values for 50 rows"),
    ({"sample_weight": "x1"}, "sample_weight column 'x1' is negative"),
    ({"sample_weight": "gap"}, "sample_weight column 'gap' is missing"),
    ({"sample_weight": "zero"}, "sample_weight column 'zero' is zero"),
    ({"sample_weight": "g"}, "holds text"),
    ({"method": pc.CVPlus(51)}, "folds=51 is more than the 50 complete rows"),
    ({"method": pc.CVPlus("gap")}, "no label for the rows 4"),
    ({"method": pc.CVPlus("zero")}, "one fold"),
    ({"method": pc.CVPlus([0, 1])}, "2 values, and the frame has 50 rows"),
    ({"method": pc.CVPlus(ShuffleSplit())}, "exactly once"),
    ({"method": pc.CVPlus(TimeSeriesSplit())}, "fits to the past only.*forecast"),
    ({"method": pc.CVPlus(GroupKFold())}, "Name their column with cluster="),
    ({"method": pc.Split(np.arange(50))}, "True or False for every row"),
    ({"method": pc.Split(TRAIN.x1 < 99)}, "no complete rows to fit"),
    ({"method": pc.Split((TRAIN.x1 < 0)[::-1])}, "another order"),
    ({"method": pc.JaB([[0, 50]])}, "row positions from 0 to 49"),
    (
        {"method": pc.Nested(pc.Full()), "score": "scaled"},
        "cannot be used with score='scaled'",
    ),
]


@pytest.mark.parametrize("options, message", BAD)
def test_bad_options(options, message):
    frame = TRAIN.assign(zero=0, gap=TRAIN.w.where(TRAIN.index != 4))
    with pytest.raises(pc.ConformalError, match=message):
        frame.conformal.fit(**{"formula": FORMULA} | options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pc.Split(50), "calibration=50 must be a number between 0 and 1"),
        (lambda: pc.Split(delta=1), "delta=1 must be a number between 0 and 1"),
        (lambda: pc.CVPlus(1), "folds=1 must be a whole number, 2 or more"),
        (lambda: pc.CVPlus(2.5), "folds=2.5 must be a whole number"),
        (lambda: pc.JaB(0), "resamples=0 must be a whole number, 1 or more"),
        (lambda: pc.JaB(aggregate="max"), "aggregate='max' is unknown"),
        (lambda: pc.Full([1]), "two or more finite responses"),
        (lambda: pc.Nested(holdout=0), "holdout=0 must be a number between 0 and 1"),
        (lambda: pc.Nested(inner=3), "inner=3 must be a method"),
        (lambda: pc.Aggregated([[0]]), "draws its own resamples"),
        (lambda: pc.Quantile(levels=(0.9, 0.1)), "two rising numbers"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises(pc.ConformalError, match=words):
        make()


@pytest.mark.parametrize(
    "options, new, message",
    [
        ({}, [1, 2], "DataFrame, or a dict"),
        ({}, {"x1": [1, 2], "x2": [1, 2, 3]}, "does not make a table"),
        ({}, {"x1": 1}, "x2"),
        ({"by": "g"}, TEST.assign(g="c"), "No training row has g = 'c'.*'a', 'b'"),
        ({"shift": "ratio"}, TEST[COLUMNS], "ratio"),
        ({"sample_weight": "w", "method": "full"}, TEST[COLUMNS], "'w'"),
    ],
)
def test_bad_new_data(options, new, message):
    with pytest.raises(pc.ConformalError, match=message):
        TRAIN.conformal.fit(FORMULA, **options).predict(new)


def test_a_confidence_level_given_as_alpha_warns():
    with pytest.warns(pc.ConformalWarning, match="only 10% coverage.*alpha=0.1") as caught:
        TRAIN.conformal.split(FORMULA, alpha=0.9)
    assert len(caught) == 1


@pytest.mark.parametrize("new_data", [None, TEST])
@pytest.mark.parametrize("method", FIVE)
def test_too_few_rows(method, new_data):
    with pytest.warns(pc.ConformalWarning, match="alpha=0.01 needs at least 99 ") as caught:
        result = call(TRAIN, method, alpha=[0.2, 0.01, 0.015], new_data=new_data)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert (np.isinf(result["width"]) == (result["alpha"] < 0.2)).all()
    assert result.coverage().set_index("alpha").loc[0.01, "mean_width"] == np.inf


def test_the_advice_for_too_few_rows_works():
    with pytest.warns(
        pc.ConformalWarning, match=r"there are 25,.*alpha >= 0.039, or jackknife_plus"
    ):
        TRAIN.conformal.split(FORMULA, alpha=0.03, new_data=TEST)
    assert np.isfinite(TRAIN.conformal.split(FORMULA, alpha=0.039, new_data=TEST)["width"]).all()


def test_a_small_group_is_named():
    frame = TRAIN.assign(g=np.where(TRAIN.index < 5, "few", "many"))
    with pytest.warns(pc.ConformalWarning, match="at least 9 .* g = 'few' has 5") as caught:
        result = frame.conformal.full(FORMULA, by="g", new_data=frame.to_dict("list"))
    assert len(caught) == 1
    assert (np.isinf(result["width"]) == (frame.g == "few")).all()


TOO_FEW = {("jackknife", 2), ("jackknife_minmax", 2)}  # a block's fits would have no rows


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 2, 3])
@infinite_bounds_allowed()
@pytest.mark.one_case_in(3)
def test_hardly_any_rows(method, n):
    def run():
        fit = TRAIN.head(n).conformal.fit(FORMULA, method=method)
        return fit.predict(pd.concat([TEST, TRAIN.head(n)]))

    if method in ("cv_plus", "cross_conformal"):
        with pytest.raises(pc.ConformalError, match=f"folds=10 is more than the {n} complete"):
            run()
    elif method == "nested" or (n == 1 and method not in ("jab", "full")) or (method, n) in TOO_FEW:
        with pytest.raises(pc.ConformalError, match="No rows are left to fit|folds=10 is more"):
            run()
    else:
        assert np.isinf(run()["width"]).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("score", ["absolute", "signed"])
@infinite_bounds_allowed()
def test_no_rows_to_predict_and_a_constant_response(method, score):
    fit = sample(130).assign(y=0.1).conformal.fit(FORMULA, method=method, score=score, alpha=0.2)
    assert fit.predict(TEST.head(0)).shape == (0, 11)
    assert len(fit.sets(TEST.head(0))) == len(fit.p_values(TEST.head(0))) == 0
    result = fit.predict(TEST.assign(y=0.1))
    assert result["covered"].all() and (result["width"] == 0).all()


@pytest.mark.parametrize("method", FIVE)
def test_incomplete_rows_stay_in_place(method):
    gaps = TEST.assign(x1=[np.nan, *TEST.x1[1:]], y=[1, *[np.nan] * 5], w=np.nan)
    frame = pd.concat([gaps, TRAIN]).set_axis(["same"] * 56)
    result, clean = call(frame, method), call(TRAIN, method)
    assert result.iloc[0][[*OUT, "width"]].isna().all() and result["covered"][:6].isna().all()
    assert_close(result[OUT][1:6], clean.predict(TEST[1:])[OUT])
    assert_close(result[OUT][6:], clean[OUT])
    assert result.summary()["n_dropped"].item() == 6


def test_settings_refer_to_the_rows_as_given():
    frame, rng = TRAIN.assign(x1=TRAIN.x1.where(TRAIN.index >= 10)), np.random.default_rng(0)
    mask, folds, drawn = (
        rng.random(50) < 0.5,
        rng.integers(3, size=50),
        rng.integers(50, size=(30, 50)),
    )
    for given_as, cut_to in [
        (pc.Split(mask), pc.Split(mask[10:])),
        (pc.CVPlus(folds), pc.CVPlus(folds[10:])),
        (pc.JaB(list(drawn)), pc.JaB([d[d >= 10] - 10 for d in drawn])),
    ]:
        a = frame.conformal.fit(FORMULA, method=given_as).predict(TEST)
        assert_close(a[OUT], TRAIN[10:].conformal.fit(FORMULA, method=cut_to).predict(TEST)[OUT])


def test_dot_leaves_out_weights_shift_and_folds():
    options = {"folds": "g", "sample_weight": "w", "shift": "ratio", "new_data": TEST, "alpha": 0.3}
    assert_close(*(TRAIN.conformal.cv_plus(f, **options)[OUT] for f in ("y ~ .", FORMULA)))


def test_a_row_with_no_group_or_no_scale_term_is_incomplete():
    frame = TRAIN.assign(g=TRAIN.g.where(TRAIN.index != 0), w=TRAIN.w.where(TRAIN.index != 1))
    options = {"by": "g", "score": pc.Scaled(formula="~ w"), "alpha": 0.2}
    result = frame.conformal.cv_plus(FORMULA, **options)
    assert result["pred"][:2].isna().all() and result.predict(frame)["pred"][:2].isna().all()
    assert_close(result[OUT][2:], frame[2:].conformal.cv_plus(FORMULA, **options)[OUT])


INDEXES = [
    pd.Index(["a", "b"] * 25),
    pd.date_range("2020", periods=50, tz="UTC")[::-1],
    pd.MultiIndex.from_product([range(10), list("abcde")]),
    pd.MultiIndex.from_arrays([[1] * 50, ["a"] * 50]),
    pd.Index([np.nan, *range(49)]),
]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("method", FIVE)
@pytest.mark.one_case_in(3)
def test_training_rows_in_new_data_get_their_own_interval(method, index):
    frame = TRAIN.set_axis(index)
    own = call(frame, method, "y ~ bs(x1, df=4) + g" if method == "split" else FORMULA)
    pd.testing.assert_index_equal(own.index, index)
    some = frame.iloc[[7, 3, 9, 11]]
    assert_close(own.predict(some)[OUT], own[OUT].iloc[[7, 3, 9, 11]])
    # Once a row with a training label does not match, the others' matches count as chance.
    for name in "y", "x1":
        edited = some.assign(**{name: some[name] + [0, 0, 0, 1]})
        result = own.predict(edited)
        assert_close(result[OUT], own.predict(edited.set_axis(list("wxyz")))[OUT])
    assert "label and values: 3 rows" in " ".join(repr(result).split())


@given(seed=st.integers(0, 999), method=st.sampled_from(FIVE), power=st.integers(-9, 9))
@settings(max_examples=25)
def test_storage_names_order_and_units_do_not_matter(seed, method, power):
    rng = np.random.default_rng(seed)
    frame = sample(60, seed).assign(x2=rng.integers(9, size=60))
    other = pd.DataFrame(
        {
            "the group": frame.g.map({"a": "z", "b": "y"}).astype(
                rng.choice(["category", "string"])
            ),
            "C": frame.x2.astype(rng.choice(["int8", "Int64", "object", "float64[pyarrow]"])),
            "Sepal.Length": frame.y,
            "µ": frame.x1 * 10.0**power,
        }
    ).set_axis(rng.integers(9, size=60))
    a = call(frame, method, "y ~ x1 * g + x2 + I(x2^2)", alpha=0.2)
    b = call(other, method, "Sepal.Length ~ µ * `the group` + C + I(C^2)", alpha=0.2)
    assert_close(a[OUT], b[OUT], 1e-7)


@given(
    method=st.sampled_from(sorted(METHODS)),
    formula=st.sampled_from([FORMULA, "y ~ scale(x1):g", "y ~ ns(x1, df=3)"]),
    chosen=st.lists(st.integers(0, 7), min_size=1, max_size=4),
)
@settings(max_examples=25)
@infinite_bounds_allowed()
def test_a_rows_interval_does_not_depend_on_the_rows_beside_it(method, formula, chosen):
    fit, rows = TRAIN.conformal.fit(formula, method=method), pd.concat([TEST, TRAIN.head(2)])
    assert_close(fit.predict(rows.iloc[chosen])[OUT], fit.predict(rows)[OUT].iloc[chosen])


def test_later_edits_do_not_show_through():
    frame = TRAIN.copy()
    fit = frame.conformal.fit(FORMULA, method="cv_plus")
    frame.loc[:, ["x1", "y"]] = 0.0
    first = fit.predict()
    first.loc[:, ["x2", "lower"]] = 0.0
    pd.testing.assert_frame_equal(fit.predict(), TRAIN.conformal.cv_plus(FORMULA))


@pytest.mark.parametrize(
    "left, forward, back",
    [
        ("log(y)", np.log, np.exp),
        ("log10(y + 1)", lambda y: np.log10(y + 1), lambda v: 10**v - 1),
        ("sqrt(y)", np.sqrt, lambda v: np.maximum(v, 0) ** 2),
        ("I(1 / y)", lambda y: 1 / y, lambda v: v),
    ],
)
def test_the_response_comes_back_in_its_own_units(left, forward, back):
    frame = TRAIN.assign(y=np.exp(TRAIN.y / 2))
    result = frame.conformal.jackknife_plus(f"{left} ~ x1")
    inner = frame.assign(y=forward(frame.y)).conformal.jackknife_plus("y ~ x1")
    assert_close(result[OUT], back(inner[OUT]))
    assert result["covered"].equals(inner["covered"])
    assert (result["covered"] == (result.fit.p_values() > 0.1)).all()


def test_input_columns_make_way():
    frame = TRAIN.rename(columns={"y": "width", "x1": "pred", "x2": "pred_input", "w": "alpha"})
    result = frame.conformal.full("width ~ pred + pred_input", alpha=[0.1])
    assert list(result.columns[:5]) == [
        "pred_input_input",
        "pred_input",
        "width_input",
        "g",
        "alpha_input",
    ]
    assert_close(result.coverage(), TRAIN.conformal.full(FORMULA).coverage())


def test_a_result_is_an_ordinary_frame(tmp_path):
    def half(x):
        return x / 2

    result = TRAIN.conformal.cv_plus("y ~ half(x1)", shift=lambda rows: rows.ratio, alpha=0.3)
    derived = [
        result.head(),
        result[OUT] * 2,
        result.copy(),
        pd.concat([result, result]),
        result.merge(result),
    ]
    assert all(type(frame) is pd.DataFrame for frame in derived)
    result.to_parquet(tmp_path / "result.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "result.parquet"), result.copy())
    assert_close(pd.read_csv(io.StringIO(result.to_csv()))[OUT], result[OUT])
    again = pickle.loads(pickle.dumps(result))
    assert again.summary().equals(result.summary())
    assert again.predict(TEST).equals(result.predict(TEST))


def test_chances_say_that_they_hold_on_average():
    chances = TRAIN.conformal.fit(FORMULA).probability(TEST, above=0)
    assert "calibrated on average over rows, not for each row" in repr(chances)
    assert type(chances.round(1)) is pd.Series and chances.name == "probability"
    assert pickle.loads(pickle.dumps(chances)).equals(chances)


@pytest.mark.parametrize("formula", [FORMULA, "g ~ x1 + x2"])
def test_a_row_is_explained_after_the_rows_are_sorted_and_numbered_again(formula):
    before, result = (TRAIN.conformal.cv_plus(formula, folds=3) for _ in range(2))
    result.sort_values("x1", inplace=True, ignore_index=True)
    for label, original in enumerate(TRAIN.sort_values("x1").index[:4]):
        pd.testing.assert_frame_equal(result.explain(label).table, before.explain(original).table)


def test_coverage():
    result = TRAIN.conformal.split(FORMULA, new_data=sample(200, 5, 100), alpha=0.2)
    miss = np.maximum(result.lower - result.y, 0) + np.maximum(result.y - result.upper, 0)
    table = result.coverage(by="g").set_index("g")
    for name, rows in result.assign(score=result.width + 10 * miss).groupby("g"):
        limits = stats.binomtest(rows.covered.sum(), len(rows)).proportion_ci()
        assert_close(
            table.loc[
                name, ["n", "coverage", "ci_lower", "ci_upper", "mean_width", "interval_score"]
            ],
            [100, rows.covered.mean(), *limits, rows.width.mean(), rows.score.mean()],
        )
    assert result.coverage(by="x1")["n"].tolist() == [40] * 5
    assert result.coverage(by=["g", result.x1 > 0])["n"].sum() == 200
    with pytest.raises(pc.ConformalError, match="needs the response"):
        result.predict(TEST[COLUMNS]).coverage()


@pytest.mark.parametrize("method", ["jackknife_plus", "full", pc.CrossConformal(np.arange(50))])
def test_scores_and_stability(method):
    fit = TRAIN.conformal.fit(FORMULA, method=method, by="g")
    data, test = literal.Data.of(TRAIN, COLUMNS), TEST[COLUMNS].to_numpy()
    models = [literal.least_squares(data.take(np.arange(50) != i)) for i in range(50)]
    scores = fit.scores()
    assert_close(scores["score"], [abs(data.y[i] - models[i](data.X[i])) for i in range(50)])
    assert_close(scores["rank"], scores.groupby("g")["score"].rank())
    strays = np.abs([m(test) - literal.least_squares(data)(test) for m in models]).ravel()
    for nu, epsilon in fit.stability(TEST)[["nu", "epsilon"]].to_numpy():
        assert (strays > epsilon + 1e-12).mean() <= nu < (strays > epsilon - 1e-12).mean()


@pytest.mark.parametrize(
    "name, shape",
    [("penguins", (344, 8)), ("mpg", (406, 9)), ("engel", (235, 2)), ("visits", (1000, 6))],
)
def test_data_sets(name, shape):
    assert pc.datasets.load(name).shape == shape
    with pytest.raises(pc.ConformalError, match=f"Did you mean '{name}'"):
        pc.datasets.load(name.upper())
