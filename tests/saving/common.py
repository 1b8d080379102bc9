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
    """Replace some members (None removes one), and some entries of the manifest.

    New entries take the digest away, so that the file is like one that release 0.2.0 wrote.
    """
    content = members(path) | (changed or {})
    if entries:
        edited = json.loads(content[MANIFEST]) | entries
        edited.pop("digest", None)
        content[MANIFEST] = json.dumps(edited, indent=1).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            if data is not None:
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def without_cache(path):
    """The file as a later release sees it."""
    return rewrite(path, {CACHE: None})


def assert_same_result(loaded, expected, rows):
    """`expected` is what the original fit gave for these rows."""
    for name in ("formula", "reason", "model", "score", "side", "n", "n_dropped"):
        assert getattr(loaded, name) == getattr(expected.fit, name)
    found = loaded.predict(rows)
    pd.testing.assert_frame_equal(found, expected[found.columns], check_frame_type=False)
    return found
