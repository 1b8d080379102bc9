"""A file has format 2 if it holds a setting that release 0.2 lacks, and otherwise format 1."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pdconformal as pc
from tests.saving.common import assert_same_result, manifest, without_cache

FOLDER = Path(__file__).parent / "format-2"  # never write these again
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
CARS = pc.datasets.load("mpg")
NEW = pd.DataFrame({"weight": [2000, 3000, 4000]})


@pytest.mark.parametrize(
    ("formula", "options", "number"),
    [
        ("mpg ~ weight", {}, 2),
        ("mpg ~ weight", {"score": "absolute", "clip": None}, 1),
        ("mpg ~ weight", {"method": "split", "clip": "auto"}, 2),
        ("mpg ~ weight", {"method": "holdout"}, 2),
        ("year ~ weight", {"method": "split", "family": "poisson"}, 1),
        ("year ~ weight + offset(log(weight))", {}, 2),
        ("year ~ weight", {"method": "split", "family": "negative_binomial"}, 2),
        ("origin ~ weight", {}, 2),
        ("origin ~ weight", {"method": "split"}, 1),
        ("origin ~ weight", {"method": "split", "empty": False}, 2),
        ("ordered(origin) ~ weight", {"method": "split", "score": "ordinal"}, 2),
        ("ordered(origin) ~ weight", {"method": "split", "model": OrderedModel}, 2),
    ],
)
def test_it_has_the_oldest_format_that_serves_and_is_rebuilt(tmp_path, formula, options, number):
    fit, path = CARS.conformal.fit(formula, **options), tmp_path / "fit.conformal"
    fit.save(path)
    assert manifest(path)["format"] == number
    assert_same_result(pc.load(path), fit.predict(NEW), NEW)
    assert_same_result(pc.load(without_cache(path)), fit.predict(NEW), NEW)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_file_gives_what_it_gave(name):
    found = pc.load(FOLDER / f"{name}.conformal").predict(NEW)
    for column, values in EXPECTED[name].items():
        if column == "labels":
            assert [*map(list, found[column])] == values
        else:
            np.testing.assert_allclose(found[column], values, rtol=1e-6)
