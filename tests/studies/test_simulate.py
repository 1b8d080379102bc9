import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import ExtraTreeRegressor

import pdconformal as pc
from tests.studies.common import (
    FIGURES,
    Recorded,
    figures,
    jackknife_plus,
    line,
    timeless,
    with_intercept,
)


def test_it_equals_a_literal_loop():
    made = Recorded(line)
    study = pc.simulate(
        made, "y ~ x", n=[12, 30], methods=["jackknife_plus"], alpha=[0.1, 0.3], repeats=3
    )
    assert sorted(map(len, made.frames)) == [212] * 3 + [230] * 3
    assert len({frame["x"].iloc[0] for frame in made.frames}) == 6
    assert len(study) == 12
    for row in study.itertuples():
        frame = [f for f in made.frames if len(f) == row.n + 200][row.repeat]
        train, test = frame[: row.n], frame[row.n :]
        bounds = jackknife_plus(
            with_intercept(train), train["y"].to_numpy(), with_intercept(test), row.alpha
        )
        expected = figures(test["y"], *bounds, row.alpha)
        assert [getattr(row, name) for name in FIGURES] == pytest.approx(expected)
        assert (row.guarantee, row.n_fits) == (pytest.approx(1 - 2 * row.alpha), 1)


def test_the_summary_has_means_and_standard_errors():
    study = pc.simulate(line, "y ~ x", n=[20, 40], methods=["split", "naive"], repeats=6)
    summary = study.summary().set_index(["n", "method"])
    groups = study.groupby(["n", "method"], sort=False)
    for name in FIGURES:
        np.testing.assert_allclose(summary[name], groups[name].mean())
        np.testing.assert_allclose(summary[f"{name}_se"], groups[name].sem())
    np.testing.assert_array_equal(summary["guarantee"], [0.9, np.nan, 0.9, np.nan])


def test_numbers_depend_on_the_seed_and_on_nothing_else():
    def run(**options):
        options = {"n": [20, 30], "methods": ["split", "cv_plus"], "repeats": 3} | options
        return timeless(pc.simulate(line, "y ~ x", model=ExtraTreeRegressor(), **options))

    study = run()
    part = study.query("n == 30 and method == 'cv_plus' and repeat < 2").reset_index(drop=True)
    pd.testing.assert_frame_equal(run(n=30, methods=["cv_plus"], repeats=2), part)
    assert not set(run(random_state=1)["mean_width"]) & set(study["mean_width"])


def test_workers_get_only_the_variables_in_use_and_give_the_same_numbers():
    lock, power = threading.Lock(), 3  # noqa: F841 (a lock cannot be sent to a worker)

    def bend(x):
        return x**power

    options = {"n": 20, "methods": ["split", "jab"], "repeats": 4}
    alone = pc.simulate(line, "y ~ bend(x)", **options)
    shared = pc.simulate(line, "y ~ bend(x)", n_jobs=2, **options)
    spelt = pc.simulate(line, "y ~ I(x^3)", **options)
    pd.testing.assert_frame_equal(timeless(shared), timeless(alone))
    pd.testing.assert_frame_equal(timeless(spelt).assign(formula="y ~ bend(x)"), timeless(alone))


def test_a_test_row_is_never_taken_for_a_training_row():
    def twice(rows, rng):
        half = line(rows // 2, rng)
        return pd.concat([half, half])

    options = {"n": 20, "n_test": 20, "methods": "jackknife_plus", "repeats": 2}
    labelled = pc.simulate(twice, "y ~ x", **options)
    plain = pc.simulate(lambda *args: twice(*args).reset_index(drop=True), "y ~ x", **options)
    pd.testing.assert_frame_equal(timeless(labelled), timeless(plain))


def test_infinite_intervals_are_counted_and_make_the_mean_infinite():
    with pytest.warns(pc.ConformalWarning, match="In 4 of 8 repeats, from 'split'") as caught:
        study = pc.simulate(line, "y ~ x", n=[10, 40], methods=["split"], repeats=4)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    small, large = study.summary().to_dict("records")
    assert (small["n_infinite"], small["coverage"], small["mean_width"]) == (800, 1, np.inf)
    assert np.isnan(small["mean_width_se"])
    assert large["n_infinite"] == 0
    assert "800 of 1,600 intervals (split) are infinite" in repr(study)


def test_missing_values_are_counted_and_the_other_rows_scored():
    def gaps(rows, rng):
        frame = line(rows, rng)
        frame.loc[[0, 40, 41], "x"] = frame.loc[[1, 42], "y"] = np.nan
        return frame

    made = Recorded(gaps)
    study = pc.simulate(made, "y ~ x", n=30, n_test=50, methods="jackknife_plus", repeats=1)
    assert study[["n_dropped", "n_missing", "n_test"]].to_numpy().tolist() == [[2, 3, 47]]
    train, test = made.frames[0][:30].dropna(), made.frames[0][30:].dropna()
    bounds = jackknife_plus(with_intercept(train), train["y"].to_numpy(), with_intercept(test), 0.1)
    np.testing.assert_allclose(study[FIGURES].iloc[0], figures(test["y"], *bounds, 0.1))
    assert "Not scored, for missing values: 3 test rows" in repr(study)


def test_a_repeat_with_nothing_to_score_is_left_out_in_plain_sight():
    def gaps(rows, rng):
        frame = line(rows, rng)
        frame.loc[20:, "y"] *= np.nan if not made.frames else 1
        return frame

    made = Recorded(gaps)
    study = pc.simulate(made, "y ~ x", n=20, methods="split", repeats=3)
    summary = study.summary()
    assert summary["repeats"].item() == 2
    assert summary["coverage"].item() == pytest.approx(study["coverage"][1:].mean())
    assert "1 of 3 repeats had no row to score" in repr(study)


@pytest.mark.parametrize(
    ("third", "words"),
    [
        (lambda frame: 1 / 0, r"make_data\(220, rng\) raised ZeroDivisionError"),
        (lambda frame: None, "returned None"),
        (lambda frame: (frame[["x"]], frame["y"]), "returned a tuple"),
        (lambda frame: frame[:20], "returned 20 rows"),
        (lambda frame: frame[["x"]], "'y', which is not a column"),
        (lambda frame: frame.assign(x=frame["x"].where(frame.index > 0, np.inf)), "infinite"),
    ],
)
@pytest.mark.parametrize("repeat", [0, 2])
def test_a_faulty_generator_is_named_with_its_repeat(third, words, repeat):
    calls = []

    def make_data(rows, rng):
        calls.append(rows)
        return third(line(rows, rng)) if len(calls) == repeat + 1 else line(rows, rng)

    with pytest.raises(pc.ConformalError, match=words) as error:
        pc.simulate(make_data, "y ~ x", n=20, methods="split", repeats=5)
    assert f"repeat {repeat} (n=20)" in str(error.value)
    assert len(calls) == repeat + 1
    assert isinstance(error.value.__cause__, ZeroDivisionError) == ("Zero" in words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeats": 10**9}, "1,000,000,000 repeats"),
        ({"repeats": 0}, "repeats=0"),
        ({"n": 10**12}, "limit is 10,000,000"),
        ({"n": 10**6, "repeats": 10**5}, "rows of data"),
        ({"n": range(2, 10**9)}, "sizes"),
        ({"n": []}, "0 sizes"),
        ({"n": [20, 2.5]}, "n=2.5"),
        ({"n_test": 0}, "n_test=0"),
        ({"alpha": 90}, "^alpha=90"),
        ({"methods": ["cv+"]}, "Did you mean 'cv_plus'"),
        ({"methods": []}, "empty"),
        ({"methods": ["full"], "score": "scaled"}, "^full cannot be used"),
        ({"side": "top"}, "^side='top'"),
        ({"n_jobs": 0}, "^n_jobs=0"),
    ],
)
def test_bad_options_are_refused_before_any_data_are_made(options, words):
    made = Recorded(line)
    with pytest.raises(pc.ConformalError, match=words):
        pc.simulate(made, "y ~ x", **options)
    assert not made.frames


def test_too_many_fits_are_refused_after_one_repeat():
    made = Recorded(line)
    with pytest.raises(pc.ConformalError, match="fits, and the limit is"):
        pc.simulate(made, "y ~ x", n=20, methods=pc.JaB(400), repeats=100_000)
    assert len(made.frames) == 1


def test_a_frame_in_place_of_the_generator_points_to_compare():
    with pytest.raises(pc.ConformalError, match="df.conformal.compare"):
        pc.simulate(pd.DataFrame(), "y ~ x")


def test_there_is_one_progress_bar(capsys):
    pc.simulate(line, "y ~ x", n=20, methods="cv_plus", repeats=3, progress=True)
    shown = capsys.readouterr().err
    assert "/36" in shown  # which counts the fits of all three repeats
    assert "/12" not in shown
