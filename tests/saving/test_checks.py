"""A loaded fit lacks the unused columns. Its checks must not pass for want of them."""

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from tests.saving.common import manifest, members, rewrite, without_cache
from tests.test_checks import DAYS, clustered, drifting, failed, row, withdrawn, words


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.conformal"


def reloaded(fit, path):
    """By the cache, rebuilt, and saved and loaded once more."""
    fit.save(path)
    assert not any(b"clinic" in part or b"serial" in part for part in members(path).values())
    yield pc.load(path)
    yield pc.load(without_cache(path))
    pc.load(path).save(path)
    yield pc.load(path)


def test_copies_that_only_an_unused_column_shows_still_withdraw_the_guarantee(path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(100, 2)), columns=["x", "y"])
    doubled = pd.concat([frame.assign(weight=rng.normal(size=100))] * 2).assign(serial=range(200))
    fit = doubled.conformal.fit("y ~ x")
    assert withdrawn(fit.predict({"x": 1}))
    assert not withdrawn(doubled[["x", "y"]].conformal.fit("y ~ x").predict({"x": 1}))
    for loaded in reloaded(fit, path):
        assert withdrawn(loaded.predict({"x": 1})) and withdrawn(loaded.predict())
        assert "No guarantee" in words(loaded)


def test_the_frames_own_rows_keep_their_alarm_and_their_advice(path):
    awaiting = drifting().assign(date=DAYS)
    awaiting.loc[170:, "y"] = np.nan
    for frame, check in (awaiting, "time"), (clustered(), "clusters"):
        fit = frame.conformal.fit("y ~ x", method="split")
        r = fit.predict()
        for loaded in reloaded(fit, path):
            again = loaded.predict()
            assert failed(again) == [check] and withdrawn(again) == withdrawn(r)
            assert row(again, check)["p_value"] == row(r, check)["p_value"]
            assert not withdrawn(loaded.predict({"x": 1}))


@pytest.mark.parametrize(
    ("frame", "check", "column"),
    [(clustered(), "clusters", "clinic"), (drifting().assign(date=DAYS), "time", "date")],
)
def test_a_check_of_new_rows_that_needs_a_missing_column_does_not_pass(path, frame, check, column):
    fit, new = frame[:150].conformal.fit("y ~ x"), frame[150:]
    assert check in failed(fit.predict(new))
    for loaded in reloaded(fit, path):
        r = loaded.predict(new.drop(columns="y"))
        assert check in failed(r) and np.isnan(row(r, check)["p_value"])
        assert f"{check}: not run" in words(r.checks())
        for shown in (r, r.summary(), r.explain(150)):
            assert f"file lacks {column!r}. There is no guarantee if they" in words(shown)


def test_a_file_with_no_verdicts_does_not_pass_what_it_cannot_check(path):
    frame = clustered()
    frame[:150].conformal.fit("y ~ x").save(path)
    assert manifest(path)["verdicts"]
    assert "clusters" in failed(pc.load(rewrite(path, verdicts={})).predict(frame[150:]))


def test_a_file_with_every_column_is_checked_as_the_original_was(path):
    frame = drifting().assign(year=np.arange(200))
    fit, new = frame[:150].conformal.fit("y ~ x + year"), frame[150:].assign(note="extra")
    for loaded in reloaded(fit, path):
        assert loaded.predict(new).checks().equals(fit.predict(new).checks())
