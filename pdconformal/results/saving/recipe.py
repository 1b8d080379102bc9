"""`Recipe`: all that it takes to make a fit again, in the terms of the public API."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.splitter import Draw, GivenSplits, Splitter
from pdconformal.data.option_columns import ShiftFunction
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError, in_words, suggestion
from pdconformal.fitting.fit_formula import fit_formula
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.setup import read_frame
from pdconformal.formula.names import DOT, UNUSED
from pdconformal.methods import Holdout
from pdconformal.methods.base import Method
from pdconformal.models import classifier_name
from pdconformal.results.saving.archive import Members
from pdconformal.results.saving.tables import used_labels
from pdconformal.results.saving.values import ValueEncoder, decode

#: The fields whose values a user can supply when loading.
_BY_NAME = ("variables", "settings")


@dataclass(frozen=True, eq=False)
class Recipe:
    """Its fields are the keys of a file's manifest."""

    formula: str
    dot: list[Hashable] | None  # the columns that `.` stands for
    unused: list[Hashable]  # columns that the formula names only to take them out
    variables: dict[str, Any]
    settings: dict[str, Any]  # the keywords of `df.conformal.fit`, with the method that was used
    reason: str | None  # why "auto" chose that method
    frame: pd.DataFrame
    draws: list[dict[str, Any]]

    @classmethod
    def of(cls, predictor: Predictor) -> Recipe:
        reader, designs = predictor.reader, predictor.reader.designs
        frame = _with_used_levels(predictor, _with_columns(reader.frame, _used_columns(predictor)))
        dots = [design.dot for design in designs if design.dot is not None]
        return cls(
            predictor.formula,
            [label for label in dots[0] if label in frame.columns] if dots else None,
            [label for design in designs for label in design.named if label not in frame.columns],
            reader.captured,
            predictor.options.keywords() | {"method": _method(predictor)},
            predictor.reason,
            frame,
            _draws(predictor.problem.splitter),
        )

    def encode(self, encoder: ValueEncoder) -> dict[str, Any]:
        """Its part of the manifest."""
        return {
            name: encoder.encode_each(value) if name in _BY_NAME else encoder.encode(value)
            for name, value in vars(self).items()
        }

    @classmethod
    def decode(
        cls, manifest: dict[str, Any], members: Members, objects: Mapping[str, Any]
    ) -> Recipe:
        """`objects` take the place of the variables and settings that they name."""
        known = [name for key in _BY_NAME for name in manifest[key]]
        unknown = [name for name in objects if name not in known]
        if unknown:
            raise ConformalError(
                f"The file has no object named {unknown[0]!r}. {suggestion(unknown[0], known)}"
            )

        def restored(name: str, stored: Any) -> Any:
            try:
                return objects[name] if name in objects else decode(stored, members)
            except Exception as error:
                raise RestoreError(
                    f"The saved fit's {name!r} cannot be restored: {in_words(error).rstrip('.')}. "
                    "Install or define what it needs, or supply it: "
                    f"pc.load(path, objects={{{name!r}: ...}})."
                ) from error

        parts: dict[str, Any] = {}
        for key in (field.name for field in fields(cls)):
            if key in _BY_NAME:
                parts[key] = {name: restored(name, value) for name, value in manifest[key].items()}
            else:
                parts[key] = decode(manifest[key], members)
        return cls(**parts)

    @property
    def format(self) -> int:
        """The oldest that has all its settings, so that the older releases open what they can."""
        options, model = self.options, self.settings["model"]
        is_new = (
            options.in_estimator or options.learns_limits or options.by_class or not options.empty,
            options.score.name in ("adaptive", "ordinal"),
            isinstance(options.method, Holdout) or options.was_selected,
            classifier_name(model) in ("OrderedModel", "GLMnb"),
        )
        return 2 if any(is_new) else 1

    @property
    def model_library(self) -> str:
        model = self.settings["model"]
        return type(getattr(model, "model", model)).__module__.partition(".")[0]

    @property
    def options(self) -> Options:
        return Options.of(**self.settings)

    @property
    def namespace(self) -> dict[str, Any]:
        return {**self.variables, DOT: self.dot, UNUSED: self.unused}

    def rebuild(self) -> Predictor:
        options = replace(self.options, drawn=dict(map(_replayed, self.draws)))
        predictor = fit_formula(self.frame, self.formula, options, self.namespace, from_file=True)
        predictor.reason = self.reason
        return predictor

    def check_reads_as(self, original: Reader) -> None:
        """Refuse, while the fit is still at hand, a recipe that would give the model other rows."""
        again = read_frame(self.frame, self.formula, self.options, self.namespace)[0].training
        for name in ("X", "y", "offset", "weight", "ratio", "group", "cluster"):
            old, new = (getattr(batch.rows, name) for batch in (original.training, again))
            if old is not None and not (
                np.shape(old) == np.shape(new) and np.allclose(old, new, 1e-9, 0, equal_nan=True)
            ):
                raise ConformalError(
                    "the training rows no longer give the values that were fitted. A function in "
                    "the formula or in shift= may be random, or may have changed since"
                )


class RestoreError(ConformalError):
    """A stored variable or setting cannot be made again. Its cause says why."""


def _with_columns(frame: pd.DataFrame, labels: set[Hashable]) -> pd.DataFrame:
    return frame.loc[:, [label in labels for label in frame.columns]]


def _used_columns(predictor: Predictor) -> set[Hashable]:
    reader, options = predictor.reader, predictor.options
    used = {*reader.design.response.columns, *reader.design.columns, *reader.model_columns}
    used |= {*(reader.spread.columns if reader.spread else ()), *options.needs.columns}
    used |= set(reader.option_columns)
    return used | _read_by_shift(reader, used)


def _read_by_shift(reader: Reader, used: set[Hashable]) -> set[Hashable]:
    """A shift function gets the whole frame. It reads the columns that it cannot do without."""

    def suffice(others: set[Hashable]) -> bool:
        return _serves_shift(reader, _with_columns(reader.frame, used | others))

    if suffice(set()):
        return set()
    needed = set(reader.frame.columns) - used
    for label in reader.frame.columns:
        if label in needed and suffice(needed - {label}):
            needed.remove(label)
    return needed


def _serves_shift(reader: Reader, frame: pd.DataFrame) -> bool:
    """Whether a shift function, if there is one, gives for this frame what it gave in training."""
    shift, training = reader.shift, reader.training
    if not isinstance(shift, ShiftFunction):
        return True
    try:
        ratios = shift.read(frame, training.usable, reader.response_columns)
    except ConformalError:
        return False
    return np.array_equal(ratios, np.asarray(training.rows.ratio))


def _with_used_levels(predictor: Predictor, frame: pd.DataFrame) -> pd.DataFrame:
    """The frame without the levels that no row has, unless a fitted model or `shift` needs them."""
    reader, frame = predictor.reader, frame.set_axis(used_labels(frame.index))
    needed = reader.model_columns if predictor.options.needs.fitted_model else []
    for label, values in frame.select_dtypes("category").items():
        fewer = frame.copy(deep=False)
        fewer[label] = values.array.remove_unused_categories()
        if label not in needed and _serves_shift(reader, fewer):
            frame = fewer
    return frame


def _method(predictor: Predictor) -> Method:
    """The method, with the user's own splits as plain arrays over the frame's rows."""
    settings, trained = predictor.settings, predictor.design.trained
    for field in fields(settings):
        given = getattr(settings, field.name)
        used = getattr(predictor.method, field.name, None)
        if not isinstance(used, GivenSplits) or np.isscalar(given):  # a column's name stays
            continue
        is_kfold = hasattr(given, "get_n_splits") and type(given).__name__.endswith("KFold")
        if is_kfold and not used.not_random:
            continue  # as labels, a shuffled KFold would lose its guarantee
        if isinstance(used.values, list):
            plain: Any = [predictor.reader.trained_at[rows] for rows in used.values]
        else:
            plain = np.zeros(len(trained), used.values.dtype)
            plain[trained] = used.values
        settings = replace(settings, **{field.name: plain})
    return settings


def _draws(splitter: Splitter) -> list[dict[str, Any]]:
    splitter.hash_seed()  # workers draw it for themselves, so it may not be on record yet
    small = np.min_scalar_type(splitter.units.n)
    records = []
    for draw, outcome in list(splitter.drawn.items()):
        if draw.purpose == "resamples":
            outcome = [rows.astype(small) for rows in outcome]
        records.append({**draw._asdict(), "seed": list(draw.seed), "outcome": outcome})
    return records


def _replayed(record: dict[str, Any]) -> tuple[Draw, Any]:
    draw = Draw(tuple(record["seed"]), *(record[name] for name in Draw._fields[1:]))
    if draw.purpose == "resamples":
        return draw, [rows.astype(np.intp) for rows in record["outcome"]]
    return draw, record["outcome"]
