"""Long work: workers, a cluster, the progress bar, interrupts and the limits."""

import os
import signal
import subprocess
import sys
import textwrap
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor

import pdconformal as pc
from pdconformal.core.runner import Progress
from tests.common import FORMULA, sample

TRAIN, TEST = sample(24), sample(3, 1, 100)


def model_that(action):
    """A local class, which reaches a worker by value as a notebook's would."""

    class Model(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.kept_ = action(X, y)
            return self

        def predict(self, X):
            return np.zeros(len(X))

    return Model()


@pytest.mark.parametrize("method", [pc.CVPlus(3), pc.JaB(20), pc.Full(3)])
@pytest.mark.parametrize("backend", ["loky", "threading"])
@pytest.mark.filterwarnings("ignore:.*infinite")
@pytest.mark.one_case_in(4)
def test_the_numbers_do_not_depend_on_n_jobs(method, backend):
    def wave(x):
        return np.sin(x)

    model, rows = RandomForestRegressor(2), pd.concat([TEST, TRAIN.head(2)])
    stdout, filters, results = sys.stdout, list(warnings.filters), []
    for n_jobs in (1, 2):
        with joblib.parallel_config(backend=backend):
            fit = TRAIN.conformal.fit(
                "y ~ bs(wave(x1), df=4)", method=method, model=model, n_jobs=n_jobs
            )
            results.append(fit.predict(rows, 0.3))
    assert results[0].equals(results[1])
    assert sys.stdout is stdout and warnings.filters == filters


def test_warnings_and_errors_come_back_from_workers():
    noisy = model_that(lambda X, y: warnings.warn(f"slow in {os.getpid()}", stacklevel=1))
    with pytest.warns(pc.ConformalWarning, match="25 fits gave this UserWarning: slow") as caught:
        TRAIN.conformal.jackknife_plus(FORMULA, model=noisy, new_data=TEST, n_jobs=2)
    assert len(caught) == 1 and str(os.getpid()) not in str(caught[0].message)
    fifth = TRAIN.y[5]
    with pytest.raises(pc.ConformalError, match="without row 5 failed") as caught:
        TRAIN.conformal.jackknife_plus(
            FORMULA, model=model_that(lambda X, y: 1 / int(fifth in y)), n_jobs=2
        )
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.slow
def test_a_worker_that_dies_is_an_error():
    with pytest.raises(pc.ConformalError, match="The fit .* its worker died"):
        TRAIN.conformal.cv_plus(FORMULA, model=model_that(lambda X, y: os._exit(1)), n_jobs=2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_on_a_dask_cluster(monkeypatch):
    from distributed import Client, LocalCluster

    def wave(x):
        return np.sin(x)

    sent, scatter = [], Client.scatter
    monkeypatch.setattr(
        Client, "scatter", lambda s, data, **k: sent.append(data) or scatter(s, data, **k)
    )
    options = {"new_data": TEST, "model": sm.RLM, "folds": 20}
    frame = sample(2000, start=200)
    here = frame.conformal.cv_plus("y ~ bs(wave(x1), df=4)", **options)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        there = frame.conformal.cv_plus("y ~ bs(wave(x1), df=4)", **options)
        ran = client.run(lambda dask_worker: dask_worker.state.executed_count)
    pd.testing.assert_frame_equal(here, there, rtol=1e-12)
    assert sum(ran.values()) > 1 and len(sent) == 1


@pytest.mark.parametrize(
    "progress, quiet, shown",
    [(None, 1e9, False), (None, 0, True), (True, 1e9, True), (False, 0, False)],
)
def test_progress_bar(progress, quiet, shown, monkeypatch, capsys):
    monkeypatch.setattr("pdconformal.core.runner.QUIET_SECONDS", quiet)
    TRAIN.conformal.cv_plus(FORMULA, progress=progress, new_data=TEST)
    assert ("/12" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("method", "formula", "own"),
    [
        ("cv_plus", FORMULA, True),
        ("jackknife_plus", "y ~ bs(x1, df=5)", False),
        ("full", "y ~ bs(x1, df=5)", False),
        ("jab", FORMULA, True),
        ("jackknife_plus", FORMULA, True),
    ],
)
def test_a_call_has_one_bar_which_only_moves_on(method, formula, own, monkeypatch):
    states, advance = [], Progress.advance

    def watched(progress, steps=1):
        advance(progress, steps)
        if steps:
            states.append((progress.bar, progress.bar.total, progress.bar.n))

    monkeypatch.setattr(Progress, "advance", watched)
    call = getattr(TRAIN.conformal, method)
    call(formula, new_data=None if own else TEST, progress=True)
    bars, totals, counts = zip(*states, strict=True)
    assert len(set(map(id, bars))) == 1 < len(states)
    assert list(counts) == sorted(set(counts)) and list(totals) == sorted(totals)
    assert all(count <= total for count, total in zip(counts, totals, strict=True))


def test_an_interrupt_leaves_no_half_built_fit():
    calls = []

    def stop_once(X, y):
        calls.append(1)
        if len(calls) == 15:
            raise KeyboardInterrupt

    fit = TRAIN.conformal.fit(FORMULA, method="cv_plus", model=model_that(stop_once))
    with pytest.raises(KeyboardInterrupt):
        fit.predict()
    whole = TRAIN.conformal.cv_plus(FORMULA, model=model_that(lambda X, y: None))
    assert fit.predict().equals(whole) and fit.predict().summary().equals(whole.summary())


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.slow
def test_an_interrupt_stops_the_workers(tmp_path):
    script = f"""
        import os, pathlib, signal, sys, time
        import pdconformal as pc

        class Stuck:
            def fit(self, X, y):
                pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
                time.sleep(3600)
            def predict(self, X): ...

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            pc.datasets.load("engel").conformal.cv_plus("foodexp ~ income", model=Stuck(), n_jobs=2)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            sys.stdin.read()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        while len(list(tmp_path.iterdir())) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"interrupted\n"
        assert psutil.wait_procs(workers, timeout=30)[1] == []


@pytest.mark.parametrize(
    "n, method, options, message",
    [
        (150_000, "jackknife_plus", {"new_data": TEST}, "150,001 times.*cv_plus"),
        (60_000, "jackknife_plus", {"new_data": TEST}, "60,001 times to 60,000 rows"),
        (30_000, "jackknife_plus", {}, "own rows would fit this model 120,004 times"),
        (1_000, "cv_plus", {"folds": 500}, "124,750 times"),
        (3_000, "full", {}, "150,000 times"),
        (100, "jab", {"resamples": 10**9}, "1,000,000,000 times"),
        (150_000, "jab", {}, "22,500,000,000 candidate intervals"),
    ],
)
def test_too_much_work_is_refused_before_any_fit(n, method, options, message):
    never = model_that(lambda X, y: pytest.fail("it was fitted"))
    with pytest.raises(pc.ConformalError, match=message):
        getattr(sample(n).conformal, method)(FORMULA, model=never, **options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": pc.Nested(pc.Full()), "model": sm.RLM}, "inside nested .* 200,000 times"),
        ({"method": pc.Full(10**11), "model": sm.RLM}, "100,000,000,000 times"),
        ({"method": "full", "formula": "y ~ center(x1):center(x2)"}, "120,000 times"),
    ],
)
def test_refits_at_prediction_count_too(options, message):
    with pytest.raises(pc.ConformalError, match=message):
        fit = sample(20_000).conformal.fit(**{"formula": FORMULA} | options)
        fit.predict(sample(120_000, 1, 10**6))


def test_least_squares_refits_are_limited(monkeypatch):
    monkeypatch.setattr("pdconformal.core.limits.MAX_OPERATIONS", 1000)
    rare = TRAIN.assign(g=[*"xxyy", *TRAIN.g[4:]])
    with pytest.raises(pc.ConformalError, match="refitted 4 times.*very high leverage"):
        rare.conformal.jackknife_plus("y ~ x1 * g")


def test_full_conformal_counts_its_new_rows():
    fit = TRAIN.conformal.fit(FORMULA, method="full", model=sm.RLM)
    with pytest.raises(pc.ConformalError, match="150,000 times"):
        fit.predict(sample(3000, 1, 100))


def test_thousands_of_large_models_are_refused_after_one():
    fitted = []
    large = model_that(lambda X, y: fitted.append(1) or np.ones(500_000))
    with pytest.raises(pc.ConformalError, match="3,001 fitted models of 3.8 MB.*cv_plus"):
        sample(3000).conformal.fit(FORMULA, method="jackknife_plus", model=large)
    assert len(fitted) == 1


def test_own_rows_keep_predictions_and_not_models():
    fit = TRAIN.conformal.fit(
        FORMULA, method="jackknife_plus", model=model_that(lambda X, y: np.ones(10_000))
    )
    before = len(fit.__getstate__())
    fit.predict()
    assert len(fit.__getstate__()) < 1.1 * before
