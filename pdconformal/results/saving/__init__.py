"""Saved fits. The manual describes the format, which every later release must read.

archive                       the file
recipe, check, cache          what is in it
values, tables, constructors, pickles    how each kind of value is written
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdconformal.core.capture import captured
from pdconformal.errors import ConformalError, listing, suggestion, warn
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.results.saving import archive, cache, check, pickles
from pdconformal.results.saving.archive import CACHE, Members
from pdconformal.results.saving.recipe import Recipe
from pdconformal.results.saving.values import ValueEncoder, decode

PathLike = str | os.PathLike[str]
_LIBRARIES = ("pdconformal", "numpy", "pandas", "scipy", "formulaic")


def save(fitted: FittedFormula, path: PathLike) -> None:
    target, encoder = _as_path(path), ValueEncoder()
    try:
        with captured():  # the fit gave these warnings when it was made
            recipe = Recipe.of(fitted)
            manifest = _manifest(recipe, check.record(fitted), encoder)
            _recipe(manifest, encoder.members, {}).check_reads_as(fitted.reader)
            members = encoder.members | {CACHE: cache.dumps(fitted)}
    except Exception as error:
        raise ConformalError(f"This fit cannot be saved: {_in_words(error)}.") from error
    unused = fitted.reader.frame.columns.difference(recipe.frame.columns, sort=False)
    if carried := [label for label in unused if label in encoder.labels_seen]:
        warn(
            f"The file holds the columns {listing(carried)}, which the fit does not use, because "
            "your model, or a function or variable of the call, holds a frame that has them."
        )
    archive.write(target, manifest, members)


def load(path: PathLike, objects: Mapping[str, Any]) -> FittedFormula:
    source = _as_path(path)
    manifest, members = archive.read(source)
    with captured():
        recipe = _recipe(manifest, members, objects)
        stored = decode(manifest["check"], members)
        if manifest["cache"] == cache.key() and not objects:
            with suppress(Exception):  # whatever is wrong with a cache, the recipe makes up for it
                fitted = cache.loads(members[CACHE], recipe)
                if not check.disagreement(fitted, stored, may_refit=False):
                    return fitted
        try:
            fitted = recipe.rebuild()
            gap = check.disagreement(fitted, stored, may_refit=True)
        except ConformalError as error:
            raise ConformalError(
                f"The fit in {source.name!r} could not be rebuilt. {error} {_changes(manifest)}"
            ) from error
    if gap:
        warn(
            f"The fit in {source.name!r} was rebuilt, and it disagrees with the answers stored in "
            f"the file by up to {gap:.3g}. It is calibrated afresh, so its guarantee stands, but "
            f"its numbers are not those of the fit that was saved. {_changes(manifest)}"
        )
    return fitted


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConformalError(
            f'path must name a file, such as "price.conformal", and not be a {type(path).__name__}.'
        )
    return Path(path).expanduser()


def _manifest(recipe: Recipe, answers: dict[str, Any], encoder: ValueEncoder) -> dict[str, Any]:
    model = recipe.settings["model"]
    model_library = getattr(model, "model", model).__class__.__module__.partition(".")[0]
    return {
        "written_by": _versions([*_LIBRARIES, "sklearn", "statsmodels", model_library]),
        "formula": recipe.formula,
        "dot": encoder.encode(recipe.dot),
        "unused": encoder.encode(recipe.unused),
        "variables": encoder.encode_each(recipe.variables),
        "settings": encoder.encode_each(recipe.settings),
        "reason": recipe.reason,
        "frame": encoder.encode(recipe.frame),
        "draws": encoder.encode(recipe.draws),
        "check": encoder.encode(answers),
        "members": list(encoder.members),
        "cache": cache.key(),
    }


def _recipe(manifest: dict[str, Any], members: Members, objects: Mapping[str, Any]) -> Recipe:
    known = [*manifest["variables"], *manifest["settings"]]
    for name in (name for name in objects if name not in known):
        raise ConformalError(f"The file has no object named {name!r}. {suggestion(name, known)}")

    def restored(name: str, stored: Any) -> Any:
        try:
            return objects[name] if name in objects else decode(stored, members)
        except Exception as error:
            raise ConformalError(
                f"The saved fit's {name!r} cannot be restored: {_in_words(error)}. Install or "
                f"define what it needs, or supply it: pc.load(path, objects={{{name!r}: ...}})."
            ) from error

    return Recipe(
        manifest["formula"],
        decode(manifest["dot"], members),
        decode(manifest["unused"], members),
        {name: restored(name, value) for name, value in manifest["variables"].items()},
        {name: restored(name, value) for name, value in manifest["settings"].items()},
        manifest["reason"],
        decode(manifest["frame"], members),
        decode(manifest["draws"], members),
    )


def _in_words(error: Exception) -> str:
    kind = "" if isinstance(error, ConformalError) else f"{type(error).__name__}: "
    return f"{kind}{error}".rstrip(".")


def _versions(libraries: list[str]) -> dict[str, str]:
    """Of Python, and of those libraries that have been imported."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {"python": pickles.PYTHON} | {k: str(v) for k, v in found.items() if v is not None}


def _changes(manifest: dict[str, Any]) -> str:
    then = manifest["written_by"]
    now = _versions(list(then))
    changed = [
        f"{name} {then[name]} (here {now[name]})"
        for name in then
        if now.get(name, then[name]) != then[name]
    ]
    if changed:
        return f"It was saved with {', '.join(changed)}."
    return "The libraries are the same, so the model or a function may be random, or have changed."
