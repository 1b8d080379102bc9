"""A result's own display, and those of fits and tables."""

import io
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import pdconformal as pc
from pdconformal.display import markup
from tests.display.common import METHODS, Page, data, points, quietly, skip_pixels, words

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.one_case_in(3)
def test_the_guarantee_is_the_one_proven_for_these_rows(method, monkeypatch):
    skip_pixels(monkeypatch)
    fit = data().conformal.fit("y ~ x + g", method=method, alpha=[0.2, 0.4])
    own, new = quietly(fit.predict), fit.predict(data(20, seed=1))
    page = Page(own._repr_html_())
    assert {"img", "table"} <= set(page.tags)
    for r, texts in ((own, [page.text, words(own)]), (new, [words(new), words(fit)])):
        for text in texts:
            assert all(note in text for note in r.summary()["note"])
            assert method.title.lower() in text.lower()
    assert "Covered:" not in page.text
    assert "not a validation" in page.text
    shares = new.groupby("alpha")["covered"].mean()
    assert f"Covered: {shares[0.2]:.1%} and {shares[0.4]:.1%} of 20 new" in words(new)


def test_training_rows_among_new_ones_are_not_a_test():
    df = data()
    mixed = pd.concat([df.head(5), data(5, seed=1).set_axis(range(100, 105))])
    r = df.conformal.split("y ~ x", new_data=mixed)
    assert "5 of these are training rows" in words(r)
    assert "Covered:" not in words(r)
    assert "not a validation" in words(r.coverage())
    assert "validation" not in words(r.predict(data(seed=1)).coverage())


def test_dropped_and_missing_rows_are_counted():
    df = data()
    df.loc[:2, "x"], df.loc[10:11, "y"] = np.nan, np.nan
    text = words(df.conformal.full("y ~ x", alpha=[0.1, 0.2]))
    assert "55 rows used, 5 dropped" in text
    assert "(NaN) for 3 rows" in text


def test_options_are_named():
    fit = data().conformal.fit("log(y) ~ x", by="g", side="upper", clip=(1, 99))
    text = words(fit.predict())
    for part in ("90% upper bounds", "within each g", "[1, 99]", "Fitted to log(y)", fit.reason):
        assert part in text
    assert "Unbounded" not in text
    assert "Unbounded: 5 of 5" in words(quietly(data(5).conformal.full, "y ~ x"))
    far = words(data(12).conformal.full("y ~ x", new_data={"x": 1e6}))
    assert "Unbounded: 1 of 1" in far
    assert "predictors are so extreme" in far


def test_minimum_norm_fits_say_so():
    df = data()
    assert "minimum-norm" not in words(df.conformal.fit("y ~ x + z"))
    assert "collinear (rank 2 with 3 columns)" in words(df.conformal.fit("y ~ x + I(2 * x)"))
    assert "minimum-norm" not in words(df.conformal.fit("y ~ x + I(2 * x)", model=Ridge()))
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 21))).add_prefix("v")
    assert "more columns (21) than the fit has rows (12)" in words(wide.conformal.fit("v0 ~ ."))


def test_a_summary_never_rounds_its_guarantee_up():
    r = data(100).conformal.cv_plus("y ~ x", new_data={"x": 2.0})
    assert r.summary()["guarantee"].item() == pytest.approx(0.8 - 0.9 / 11)
    for text in (words(r.summary()), Page(r.summary()._repr_html_()).text):
        assert "0.7181 " in text
        assert "0.7182" not in text


def test_text_stays_text(monkeypatch):
    skip_pixels(monkeypatch)
    evil = "<script>alert(1)</script>"
    df = data().rename(columns={"x": "a<b", "y": "<i>y</i>"})
    df["g"] = df["g"].map({"a": evil, "b": "&amp;"})
    df.index = pd.Index([f"<u>{k}" for k in range(60)], name="<s>")
    r = df.conformal.split("`<i>y</i>` ~ `a<b` + g", by="g", alpha=0.3)
    for shown in (r, r.explain("<u>0"), r.coverage("g"), r.fit.scores(), r.summary(), r.fit):
        page = Page(shown._repr_html_())
        assert not {"script", "i", "u", "s"} & set(page.tags)
        assert evil in page.text or "<i>y</i>" in page.text


@pytest.mark.parametrize(
    "edit",
    [
        lambda r: r.drop(index=3, inplace=True),
        lambda r: r.drop(index=r.index, inplace=True),
        lambda r: r.drop(columns="lower", inplace=True),
        lambda r: r.__setitem__("upper", r["upper"] - 1),
        lambda r: r.__setitem__("y", r["y"].to_numpy()[::-1]),
        lambda r: r.__setitem__("pred", "text"),
        lambda r: r.insert(0, "width", 1.0, allow_duplicates=True),
        lambda r: r.rename(columns=str.upper, inplace=True),
    ],
)
def test_an_edited_result_makes_no_claim(edit):
    r = data().conformal.jackknife_plus("y ~ x")
    edit(r)
    for text in (words(r), Page(r._repr_html_()).text):
        assert "was edited" in text
        assert "at least" not in text


def test_harmless_edits_keep_the_claim():
    r = data().conformal.split("y ~ x + g", alpha=[0.1, 0.2])
    r.sort_values("z", inplace=True, ignore_index=True)
    r["extra"] = [[k] for k in range(len(r))]
    del r["x"]
    page = Page(r._repr_html_())
    assert "at least 90%" in page.text
    assert "img" in page.tags


def test_results_and_tables_are_still_frames(tmp_path):
    r = data().conformal.split("y ~ x")
    for table in (r, r.summary(), r.coverage("g"), r.fit.scores()):
        assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
        assert pd.read_csv(io.StringIO(table.to_csv(index=False))).shape == table.shape
        table.to_parquet(tmp_path / "table.parquet")
        assert pd.read_parquet(tmp_path / "table.parquet").shape == table.shape
        for derived in (table.head(), table.merge(table), pd.concat([table, table])):
            assert type(derived) is pd.DataFrame
    assert "img" not in Page(pc.IntervalFrame(data())._repr_html_()).tags


def test_many_rows_are_thinned_and_it_says_so():
    r = data(30_000).conformal.split("y ~ x")
    html = r._repr_html_()
    assert "a random 1,000 of 30,000 rows" in Page(html).text
    assert len(html) < 500_000


@pytest.mark.parametrize("values", [[1e-9, 2e-9], [1e6 + 0.25, 1e6 + 0.5], [1e20, 3e20], [1, 2.5]])
def test_numbers_that_differ_look_different(values):
    shown = markup.cells(pd.Series(values, dtype=float))
    np.testing.assert_allclose([float(text) for text in shown], values, rtol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v is enforced on Linux")
@pytest.mark.slow
def test_under_a_memory_limit_the_words_say_why_there_is_no_picture():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6_000_000 * 1024,) * 2)
import pdconformal as pc, pytest
engel, f = pc.datasets.load("engel"), "foodexp ~ income"
r = engel.conformal.jackknife_plus(f)
for shown in (r, r.explain(0), engel.conformal.compare(f, methods=["split"], repeats=2)):
    html = shown._repr_html_()
    assert "<table" in html and "<img" not in html and html.count("ulimit -v") == 1
for shown in (r.plot(), engel.conformal.explore(f)):
    data, _ = shown._repr_mimebundle_()
    assert "image/png" not in data and "ulimit -v" in data["text/plain"]
with pytest.raises(pc.ConformalError, match="ulimit -v"):
    r.plot().save("figure.pdf")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("case", ["wide range", "narrow", "huge and narrow", "tiny"])
def test_every_rows_bounds_can_be_told_apart(case, monkeypatch):
    skip_pixels(monkeypatch)
    x, noise = np.linspace(-6, 9, 60), np.random.default_rng(0).normal(0, 0.3, 60)
    formula, y = {
        "wide range": ("log(y) ~ x", np.exp(x + noise)),
        "narrow": ("y ~ x", 65_000 + 1000 * x + noise),
        "huge and narrow": ("y ~ x", 1e10 + 1e8 * x + noise),
        "tiny": ("y ~ x", 1e-12 * (x + noise)),
    }[case]
    r = pd.DataFrame({"x": x, "y": y}).conformal.split(formula, new_data={"x": [-6, 7, 8, 9]})
    in_html = np.reshape(re.findall(r"<td[^>]*>([^<]*)</td>", r._repr_html_()), (4, 5))
    in_text = [line.split()[1:] for line in repr(r).splitlines() if re.match("[0-3] ", line)]
    in_tips = [text.split(" to ") for text in points(r._chart())["interval_0"]]
    for shown in (in_html[:, 2:4], np.array(in_text)[:, 2:4], np.array(in_tips)):
        error = np.abs(shown.astype(float) - r[["lower", "upper"]].to_numpy())
        assert (error < r[["width"]].to_numpy() / 100).all()
    low, high = map(float, repr(r.explain(0)).split("\n")[0].split(": ")[1].split(" to "))
    assert high - low == pytest.approx(r["width"][0], rel=0.05, abs=0)


def test_a_small_number_among_large_ones_keeps_its_digits():
    assert markup.cells(pd.Series([0.0031, 0, 2500.4, 4000.1])) == ["0.0031", "0", "2500", "4000"]


def test_long_labels_keep_what_differs():
    same = "the same words " * 5
    for texts in (
        [f"{same}A", f"{same}B", "short"],
        [1, "1", np.nan, "NaN"],
        [f"{same}{k}{same}" for k in "AB"],
        [f"{same}{j}{same}{k}" for j in "AB" for k in "AB"],
    ):
        assert len(set(markup.labels(texts * 2))) == len(texts)
    assert markup.labels([f"{same}A", f"{same}B"])[1].endswith("…the same words B")
    assert markup.label(f"{same}B").endswith("words B")  # with no other to compare it with


def test_heavy_libraries_wait_and_no_setting_changes():
    script = """
import sys
import pandas as pd
before = pd.describe_option(_print_desc=False)
import pdconformal as pc
r = pc.datasets.load("engel").conformal.jackknife_plus("foodexp ~ income")
r._repr_html_(), r.explain(0)._repr_html_(), r.summary()._repr_html_()
heavy = {"altair", "ipywidgets", "anywidget", "sklearn", "statsmodels"} & set(sys.modules)
assert not heavy, heavy
assert pd.describe_option(_print_desc=False) == before
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_gaps_are_mentioned_only_if_a_set_has_them():
    fit = data(12).conformal.fit("y ~ x + z", method="full", alpha=0.3)
    near, far = {"x": [2, 3], "z": 0}, {"x": np.linspace(-40, 40, 50), "z": 9}
    assert fit.sets(near).index.is_unique
    assert "holes" not in words(fit.predict(near))
    with_gaps = (fit.sets(far).index.value_counts() > 1).sum()
    assert with_gaps > 0
    assert f"Sets with holes: {with_gaps}." in words(quietly(fit.predict, far))


@pytest.mark.parametrize("method", ["split", "jackknife_plus"])
def test_a_row_is_explained_after_sorting_and_renumbering(method):
    r = getattr(data().conformal, method)("y ~ x + g")
    r.sort_values("pred", inplace=True, ignore_index=True)
    how = r.explain(0)
    assert (how.lower, how.upper) == pytest.approx(tuple(r.loc[0, ["lower", "upper"]]))


def test_only_the_columns_with_most_gaps_are_listed():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 21))).add_prefix("v")
    frame = frame.mask(np.arange(80)[:, None] < np.arange(21))  # column k has k gaps
    shown = words(frame.conformal.split("v0 ~ .", missing="impute"))
    assert "'v20' (20), 'v19' (19)" in shown and "'v15' (15) and 14 more." in shown
