"""What a file must not hold, what it must not replace, and what must not be done to it."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import pdconformal as pc
from tests.common import ENDS, FORMULA, sample
from tests.saving.common import MANIFEST, manifest, members, rewrite, without_cache

NAMES = ["Ada Lovelace", *(f"patient {k}" for k in range(23))]
EVERYONE = sample(120).assign(patient=np.repeat(NAMES, 5), visit=np.tile(range(5), 24))
KEPT = EVERYONE.astype({"patient": "category"}).iloc[5:]
NESTED = KEPT.set_index(["patient", "visit"])
ARROW = EVERYONE.astype({"patient": pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))}).iloc[5:]
OLD_FILE = Path(__file__).parent / "format-1" / "clusters.conformal"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.conformal"


def assert_loads_as(fit, path, rows):
    """By the cache and rebuilt. Among `rows`, it knows its training rows and holds them out."""
    expected = fit.predict(rows)[["pred"]]
    for loaded in (pc.load(path), pc.load(without_cache(path))):
        pd.testing.assert_frame_equal(loaded.predict(rows)[["pred"]], expected)


FILTERED = {
    "two levels": (EVERYONE.set_index(["patient", "visit"]).iloc[5:], FORMULA, {}),
    "a level of categories": (NESTED, FORMULA, {}),
    "an index of categories": (KEPT.set_index("patient"), FORMULA, {}),
    "predictor": (KEPT, "y ~ x1 + patient", {}),
    "response": (KEPT, "patient ~ x1", {"method": "split", "alpha": 0.3}),
    "by": (KEPT, FORMULA, {"by": "patient", "alpha": 0.3}),
    "cluster": (KEPT, FORMULA, {"cluster": "patient"}),
    "folds": (KEPT, FORMULA, {"method": pc.CVPlus(KEPT["patient"])}),
    "inner folds": (KEPT, FORMULA, {"method": pc.Nested(pc.CVPlus(KEPT["patient"])), "alpha": 0.3}),
    "mask": (NESTED, FORMULA, {"method": pc.Split(NESTED["x1"] > 0)}),
    "setting": (
        KEPT,
        FORMULA,
        {"method": "split", "model": pc.Statsmodels(sm.GEE, groups="patient")},
    ),
    "arrow predictor": (ARROW, "y ~ x1 + patient", {}),
    "arrow cluster": (ARROW, FORMULA, {"cluster": "patient"}),
}


@pytest.mark.parametrize("case", FILTERED)
@pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")
def test_removed_rows_leave_no_name_behind(path, case):
    frame, formula, options = FILTERED[case]
    fit = frame.conformal.fit(formula, **options)
    fit.predict().summary()  # whatever that leaves in the fit goes into the cache
    fit.save(path)
    content = b"".join(members(path).values())
    assert b"patient 7" in content or "folds" in case
    assert b"Lovelace" not in content.replace(b"\0", b"")  # NumPy's text has four bytes a letter
    assert_loads_as(fit, path, frame)


def test_the_levels_that_stay_keep_their_order(path):
    grades = pd.CategoricalDtype(["c", "b", "unused", "a"], ordered=True)
    sample(40).astype({"g": grades}).conformal.fit("y ~ g").save(path)
    assert pc.load(path).predict()["g"].dtype == pd.CategoricalDtype(["b", "a"], ordered=True)


def codes(frame):
    return frame[["g"]].assign(g=frame["g"].cat.codes)


def test_code_that_counts_the_levels_keeps_them_but_only_in_its_own_column(path):
    frame = KEPT.astype({"g": pd.CategoricalDtype(["unused", "a", "b"])})
    steps = make_column_transformer((FunctionTransformer(codes), ["g"]))
    model = make_pipeline(steps, Ridge()).fit(frame[["g"]][:20], frame["y"][:20])
    for options in (
        {"shift": lambda rows: 1 + rows["g"].cat.codes, "method": "full", "by": "patient"},
        {"model": model, "method": pc.Split(prefit=True), "by": "patient"},
    ):
        fit = frame[20:].conformal.fit("y ~ g", alpha=0.5, **options)
        fit.save(path)
        assert b"Lovelace" not in b"".join(members(path).values())
        assert list(pc.load(without_cache(path)).predict()["g"].cat.categories)[0] == "unused"


@contextmanager
def as_an_ordinary_user():
    """The administrator may write to any file."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root:
        os.seteuid(65534)
    try:
        yield
    finally:
        if is_root:
            os.seteuid(0)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes for a folder")
@pytest.mark.parametrize("protected", ["file", "folder"])
def test_what_to_csv_cannot_write_is_refused_in_the_same_words(protected):
    fit = sample(40).conformal.fit(FORMULA)
    with tempfile.TemporaryDirectory() as name:
        folder, old = Path(name), Path(name, "old.conformal")
        fit.save(old)
        sample(1).to_csv(folder / "first.csv")  # so that nothing is left to import
        before, path = old.read_bytes(), old if protected == "file" else folder / "new.conformal"
        old.chmod(0o444)
        folder.chmod(0o777 if protected == "file" else 0o555)
        with as_an_ordinary_user():
            with pytest.raises(PermissionError) as theirs:
                sample(1).to_csv(path)
            with pytest.raises(PermissionError) as ours:
                fit.save(path)
        assert str(ours.value) == str(theirs.value)
        assert old.read_bytes() == before
        assert len(list(folder.iterdir())) == 2


def test_a_folder_is_refused_by_its_name(tmp_path):
    with pytest.raises(OSError) as caught:
        sample(40).conformal.fit(FORMULA).save(tmp_path)
    assert caught.value.filename == str(tmp_path)


def with_manifest(path, entries):
    return rewrite(path, {MANIFEST: json.dumps(entries).encode()})


def test_an_edited_file_is_damaged(path):
    sample(40).conformal.fit(FORMULA).save(path)
    whole, stored, arrays = path.read_bytes(), manifest(path), members(path)
    edits = [
        stored | {"formula": "y ~ x1"},
        stored | {"settings": stored["settings"] | {"alpha": 0.01}},
        *({k: v for k, v in stored.items() if k != key} for key in stored.keys() - {"digest"}),
    ]
    for edited in edits:
        with pytest.raises(pc.ConformalError, match="damaged"):
            pc.load(with_manifest(path, edited))
    path.write_bytes(whole)
    with pytest.raises(pc.ConformalError, match="damaged"):
        pc.load(rewrite(path, {"0.npy": arrays["1.npy"]}))


def test_a_manifest_that_was_only_laid_out_anew_is_whole(path):
    fit = sample(40).conformal.fit(FORMULA)
    fit.save(path)
    loaded = pc.load(with_manifest(path, dict(reversed(manifest(path).items()))))
    pd.testing.assert_frame_equal(loaded.predict()[ENDS], fit.predict()[ENDS])


def test_without_a_digest_a_new_formula_is_never_shown_over_the_old_model(path):
    sample(40).conformal.fit(FORMULA).save(path)
    with pytest.warns(pc.ConformalWarning, match="disagrees"):
        loaded = pc.load(rewrite(path, formula="y ~ x1"))
    assert list(loaded.coefficients().index) == ["Intercept", "x1"]


@pytest.mark.parametrize("key", sorted(manifest(OLD_FILE).keys() - {"verdicts"}))
def test_a_file_of_the_first_release_that_lacks_a_key_is_damaged(path, key):
    stored = manifest(shutil.copy(OLD_FILE, path))
    del stored[key]
    with pytest.raises(pc.ConformalError, match="damaged"):
        pc.load(with_manifest(path, stored))
