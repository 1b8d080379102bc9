import pickle

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from tests.display.common import skip_pixels
from tests.studies.common import data, line


def means(panel, datasets):
    """The values that a panel's solid marks show."""
    [marks] = [one for one in panel["layer"] if "tooltip" in one["encoding"]]
    source = marks.get("data") or panel["data"]  # Altair moves up the data that all layers share
    return [row["value"] for row in datasets[source["name"]]]


@pytest.mark.parametrize(
    ("make", "measures"),
    [
        (lambda: data(60).conformal.compare("y ~ x", repeats=3), ["mean_width"]),
        (
            lambda: data(60).conformal.compare("y ~ x", test=data(9, 1), side="upper"),
            ["mean_bound"],
        ),
        (lambda: data(60).conformal.choose_folds("y ~ x", repeats=3), ["mean_width", "n_fits"]),
        (lambda: pc.simulate(line, "y ~ x", n=[30, 60], repeats=2), ["mean_width"]),
        (lambda: pc.simulate(line, "y ~ x", alpha=[0.1, 0.2, 0.3], repeats=2), ["mean_width"]),
    ],
    ids=["methods", "one-sided", "folds", "sizes", "alphas"],
)
@pytest.mark.one_case_in(2)
def test_the_chart_draws_the_summary(make, measures):
    study = make()
    summary, chart = study.summary(), study.plot()
    spec = chart.to_dict(validate=False)
    measures = ["coverage", *measures]
    if summary["method"].is_unique and "folds" not in summary:  # candidates, with the best first
        summary, measures = summary.sort_values("difference"), ["difference", *measures]
    for panel, measure in zip(spec["hconcat"], measures, strict=True):
        np.testing.assert_allclose(means(panel, spec["datasets"]), summary[measure])
    assert study._repr_html_().count("<img") == 1


def test_infinite_widths_are_marked_in_a_chart_that_needs_no_internet():
    with pytest.warns(pc.ConformalWarning):
        study = pc.simulate(line, "y ~ x", n=10, methods="split", repeats=2)
    bundle, _ = study.plot()._repr_mimebundle_()
    assert "image/png" in bundle
    assert "unbounded" in str(bundle["application/vnd.vegalite.v5+json"])
    assert "∞" in study._repr_html_()


def test_errors_over_splits_say_what_they_leave_out(monkeypatch):
    skip_pixels(monkeypatch)
    study = data(40).conformal.compare("y ~ x", methods={"<b>": "split"}, repeats=2)
    summary = study.summary()
    title = " ".join(summary.plot().title["subtitle"])
    for shown in (repr(study), study._repr_html_(), repr(summary), summary._repr_html_(), title):
        assert "do not cover sampling of the data" in " ".join(shown.split())
    assert "&lt;b&gt;" in study._repr_html_()
    assert "do not cover" not in repr(pc.simulate(line, "y ~ x", methods="split", repeats=2))


def test_it_is_an_ordinary_frame():
    study = data(40).conformal.compare("y ~ x", methods="split", repeats=3)
    assert type(study.head()) is type(pd.concat([study, study])) is pd.DataFrame
    assert repr(pickle.loads(pickle.dumps(study))) == repr(study)
    study.pop("coverage")
    assert "±" not in repr(study) + study._repr_html_()
