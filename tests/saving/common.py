"""Looking into saved files, and changing them, with nothing but zipfile."""

import json
import zipfile

import pandas as pd

MANIFEST, CACHE = "pdconformal.json", "cache.pickle"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest(path):
    return json.loads(members(path)[MANIFEST])


def rewrite(path, changed=None, **entries):
    """Replace some members (None removes one), and some entries of the manifest."""
    content = members(path) | (changed or {})
    content[MANIFEST] = json.dumps(json.loads(content[MANIFEST]) | entries, indent=1).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            if data is not None:
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def without_cache(path):
    """The file as a later release sees it."""
    return rewrite(path, {CACHE: None})


def assert_same_fit(loaded, fit, new, own_rows=True):
    assert repr(loaded).split("\n")[0] == repr(fit).split("\n")[0]
    for name in ("formula", "reason", "model", "score", "side", "n", "n_dropped"):
        assert getattr(loaded, name) == getattr(fit, name)
    for rows in [new, None][: 1 + own_rows]:
        found, expected = loaded.predict(rows), fit.predict(rows)
        pd.testing.assert_frame_equal(found, expected[found.columns], check_frame_type=False)
        figures = (r.summary().filter(["guarantee", "note", "method"]) for r in (found, expected))
        pd.testing.assert_frame_equal(*figures)
