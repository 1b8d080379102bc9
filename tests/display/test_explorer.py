"""The explorer, driven from Python. tests/browser drives it with a mouse and keyboard."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import pdconformal as pc
from pdconformal.explorer import views
from pdconformal.explorer import views as exploring
from pdconformal.fitting.code import CodeWriter
from tests.display.common import Page, data, quietly, words


def run(code, names):
    *imports, line = code.split("\n")
    names = dict(names)
    exec("\n".join(imports), names)
    return quietly(eval, line, names)


def reproduces(explorer, **names):
    assert not explorer.status.value
    again = run(explorer.code, globals() | names)
    pd.testing.assert_frame_equal(again, explorer.result, check_exact=True)
    pd.testing.assert_frame_equal(again.summary(), explorer.result.summary())
    assert again.summary()["note"].item() in Page(explorer._below.value).text


class Counting(RegressorMixin, BaseEstimator):
    calls = 0

    def fit(self, X, y):
        Counting.calls += 1
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        Counting.calls += 1
        return np.full(len(X), self.mean_)


def test_the_code_gives_the_result_for_every_method():
    rows = data().set_axis(np.arange(60) // 2)
    explorer = rows.conformal.explore("y ~ x + g")
    for k, (_, method) in enumerate(explorer.method.options):
        explorer.method.value = method
        for control in explorer.settings[method].values():
            control.index = 1
        explorer.alpha.value = 0.2 + k / 100
        reproduces(explorer, rows=rows)
        assert explorer.result.fit.method.name == method


def test_the_code_gives_the_result_for_every_model_and_score():
    rows = data()
    explorer = rows.conformal.explore("y ~ x", method="split", side="upper", random_state=None)
    for model in explorer.model.options:
        explorer.model.value = model
        reproduces(explorer, rows=rows)
    explorer.model.index = 0
    for k, score in enumerate(explorer.score.options):
        explorer.score.value = score
        explorer.alpha.value = 0.2 + k / 100
        reproduces(explorer, rows=rows)


def test_the_users_own_functions_models_and_text():
    def bend(x):
        return np.sqrt(x)

    odd = data().rename(columns={"z": "a\"<b>'\\"})
    mine = Ridge(3)
    formula = "y ~ bend(x) + `a\"<b>'\\`"
    explorer = odd.conformal.explore(formula, model=mine, method=pc.Split(0.35, delta=0.4), by="g")
    explorer.alpha.value = 0.3
    assert "model=mine" in explorer.code
    assert explorer.code in Page(explorer._below.value).text
    reproduces(explorer, odd=odd, bend=bend, mine=mine)
    explorer.formula.value = "y ~ bend(w)"
    reproduces(explorer, odd=odd, bend=bend, mine=mine)


def test_values_without_a_name_are_written_out():
    family = sm.families.Gamma(sm.families.links.Log())
    source = CodeWriter({})
    text = source.of([pc.Statsmodels(sm.GLM, family=family), pc.Scaled(Ridge(2)), (1,), -np.inf])
    model, score, one, low = run("\n".join([*source.imports, text]), {})
    assert type(model.kwargs["family"].link) is sm.families.links.Log
    assert (score.model.alpha, one, low) == (2, (1,), -np.inf)
    with pytest.raises(pc.ConformalError, match="Assign it to a variable"):
        source.of(partial(print))
    explorer = data().conformal.explore("y ~ x", method="auto")
    assert "no name. To run the code, first set df to this explorer's .frame" in words(explorer)
    reproduces(explorer, df=explorer.frame)


@pytest.mark.parametrize("method", [pc.CVPlus(3), pc.Full(5), pc.Nested(pc.Split(), 0.5)], ids=repr)
@pytest.mark.one_case_in(3)
def test_the_slider_calls_on_no_model_and_fits_are_kept(method):
    rows = data(30)
    explorer = rows.conformal.explore("y ~ x", method=method, model=Counting())
    explorer.method.value = "split"
    before = Counting.calls
    explorer.method.value = method.name
    for alpha in (0.2, 0.3):
        explorer.alpha.value = alpha
    assert Counting.calls == before
    reproduces(explorer, rows=rows, Counting=Counting)


def test_the_slider_sends_only_data():
    explorer = data(200).conformal.explore("y ~ x + g")
    spec = explorer.chart.spec
    for alpha in (0.01, 0.5):
        explorer.alpha.value = alpha
        assert explorer.chart.spec == spec
        band = pd.DataFrame(json.loads(explorer.chart.datasets)["table_0"])
        assert list(band["upper"]) == list(explorer.result["upper"])


@pytest.mark.parametrize("cluster", [None, "subject"])
def test_the_outer_test_uses_rows_that_its_fit_never_saw(cluster):
    rows = data(200).assign(subject=np.arange(200) // 5)
    options = {"alpha": 0.2, "cluster": cluster}
    explorer = rows.conformal.explore("y ~ x", method="cv_plus", **options)
    tested = explorer._viewer.tested
    r = rows[~tested].conformal.cv_plus("y ~ x", new_data=rows[tested], **options)
    found = r.coverage().iloc[0]  # whose limits allow for the clusters
    assert (
        f"150 rows, it covers {found.coverage:.1%} of the other 50 (95% limits "
        f"{found.ci_lower:.0%} to {found.ci_upper:.0%}), with mean width {found.mean_width:.4g}"
    ) in Page(explorer._below.value).text


def test_a_mistake_is_shown_in_place_and_keeps_the_view():
    rows = data()
    explorer = rows.conformal.explore("y ~ x")
    good, seen = explorer.result, []
    explorer.status.observe(lambda change: seen.append(Page(change.new).text), "value")
    explorer.formula.value = "y ~ `<b>xx`"
    assert "Fitting" in seen[0]
    assert "'<b>xx'" in seen[-1]
    assert explorer.result is good
    explorer.alpha.value = 0.01
    assert explorer.code == 'rows.conformal.jackknife_plus("y ~ x", alpha=0.01)'
    assert "needs at least 99" in Page(explorer._below.value).text
    explorer.formula.value = "y ~ z"
    reproduces(explorer, rows=rows)


def test_a_very_slow_choice_asks_first(monkeypatch):
    monkeypatch.setattr(exploring, "PATIENCE", 0)
    rows = data()
    explorer = rows.conformal.explore("y ~ x")
    explorer.method.value = "jab"
    assert "That takes roughly" in explorer.status.value
    assert explorer.result.fit.method.name == "jackknife_plus"
    explorer.proceed.click()
    assert explorer.result.fit.method.name == "jab"
    assert {"image/png", "text/plain"} < explorer._repr_mimebundle_()[0].keys()


@pytest.mark.parametrize("bad", [{"alpha": [0.1, 0.2]}, {"test_size": 2}, {"method": "jack"}])
def test_bad_settings_are_errors(bad):
    with pytest.raises(pc.ConformalError):
        data().conformal.explore("y ~ x", **bad)


def test_it_opens_on_a_method_that_suits_the_model_with_no_idle_menu(monkeypatch):
    rows, forest = data(), RandomForestRegressor(20)
    explorer = rows.conformal.explore("y ~ x", model=forest)
    assert explorer.code == 'rows.conformal.jab("y ~ x", aggregate="mean", model=forest, alpha=0.1)'
    assert explorer.result.summary()["n_fits"].item() == 1
    resamples = explorer.settings["jab"]["resamples"]
    assert resamples not in explorer._tuning.children
    explorer.model.value, resamples.value = "least squares", 50
    assert resamples in explorer._tuning.children
    assert "resamples=50" in explorer.code
    explorer.model.index = 0
    assert "resamples=" not in explorer._below.value
    reproduces(explorer, rows=rows, forest=forest)
    monkeypatch.setattr(views, "OPENING_SECONDS", 0)
    assert rows.conformal.explore("y ~ x", model=Counting()).method.value == "split"


def test_many_rows_ask_first_though_the_fits_are_few():
    explorer = data(50_000).conformal.explore("y ~ x", method="split")
    explorer.settings["jab"]["resamples"].value = 10
    explorer.method.value = "jab"
    assert "for 20 fits and 50,000 rows" in explorer.status.value
    assert explorer.result.fit.method.name == "split"


def test_a_long_fit_shows_its_progress_in_place(monkeypatch, capsys):
    explorer, seen = data().conformal.explore("y ~ x", method="split", model=Counting()), []
    explorer.status.observe(lambda change: seen.append(Page(change.new).text), "value")
    monkeypatch.setattr("pdconformal.core.runner.QUIET_SECONDS", 0)
    explorer.method.value = "cv_plus"
    assert any("Fitting…" in text and "/12" in text for text in seen)
    assert seen[-1] == capsys.readouterr().err == ""


def test_the_view_says_when_the_frame_has_changed():
    rows = data()
    explorer = rows.conformal.explore("y ~ x")
    assert not explorer._frame_warning.value
    rows["y"] *= 2
    explorer.alpha.value = 0.2
    assert "rows has changed since the explorer opened" in explorer._frame_warning.value
    reproduces(explorer, rows=explorer.frame)
