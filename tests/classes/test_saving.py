"""A fit that gives label sets is saved and opened like any other."""

import pytest

import pdconformal as pc
from tests.classes.common import FORMULA, sample
from tests.common import FIVE
from tests.saving.common import assert_same_result, without_cache

TRAIN, NEW = sample(40), sample(3, 1, 100)


@pytest.mark.parametrize("method", FIVE)
def test_a_saved_fit_gives_the_same_sets(method, tmp_path, monkeypatch):
    settings = {"jab": pc.JaB(15), "cv_plus": pc.CVPlus(3)}.get(method, method)
    fit = TRAIN.conformal.fit(FORMULA, method=settings, score="cumulative", by="y", alpha=0.4)
    expected = fit.predict(NEW)
    fit.save(path := tmp_path / "labels.conformal")
    with monkeypatch.context() as patch:
        patch.delattr("pdconformal.results.saving.recipe.Recipe.rebuild")
        cached = pc.load(path)
    for loaded in cached, pc.load(without_cache(path)):
        assert_same_result(loaded, expected, NEW)
