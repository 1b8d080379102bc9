"""What the trials of a study share, checked once before any of them runs."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.core.settings import is_list_like
from pdconformal.data.reader import Reader
from pdconformal.errors import ConformalError, warn
from pdconformal.fitting.options import Options
from pdconformal.fitting.setup import build_problem, read_frame
from pdconformal.formula import caller_namespace
from pdconformal.methods import method_for, policy
from pdconformal.methods.base import Method
from pdconformal.models.base import ModelAdapter
from pdconformal.models.logistic import Logistic
from pdconformal.models.spec import Statsmodels
from pdconformal.scores import Score, score_for


class SharedRows(NamedTuple):
    """Masks of a frame's rows. Every candidate is trained and tested on the same ones.

    Sharing only the test rows would not do: a candidate that calibrates on other kinds of rows
    than it is tested on has no guarantee, and the wrong width.
    """

    complete: Array  # every candidate can train on these
    disputed: Array  # only some can, so none does


class _Reading(NamedTuple):
    reader: Reader
    adapter: ModelAdapter
    options: Options


@dataclass(frozen=True, eq=False)
class StudySetup:
    candidates: list[Candidate]
    options: Options  # all but each candidate's own
    namespace: Mapping[str, Any]
    response_columns: tuple[Hashable, ...] = ()

    @classmethod
    def of(
        cls,
        formula: Any,
        *,
        methods: Any,
        model: Any,
        score: Any,
        models: Any = None,
        scores: Any = None,
        **shared: Any,
    ) -> StudySetup:
        """From a user's arguments. It refuses what is wrong whatever the data."""
        if models is not None and model is not None:
            raise ConformalError(
                "Give model= or models=, not both. Put every model in models=[...]."
            )
        if scores is not None and not (isinstance(score, str) and score == "absolute"):
            raise ConformalError(
                "Give score= or scores=, not both. Put every score in scores=[...]."
            )
        given, option = (model, "model") if models is None else (models, "models")
        fitters = _labelled(given, option, lambda m: m, _model_name)
        scorers = _labelled(score if scores is None else scores, "scores", score_for, _name)
        options = Options.of(**shared)
        FitRunner(options.n_jobs, options.progress)
        chosen = _candidates(formula, methods, fitters, scorers, options)
        return cls(chosen, options, caller_namespace())

    @property
    def formulas(self) -> dict[str, str]:
        """By label."""
        return {candidate.labels["formula"]: candidate.formula for candidate in self.candidates}

    def checked(self, frame: pd.DataFrame) -> tuple[StudySetup, SharedRows]:
        """Try the formulas and the models on a frame, so that a mistake fails once and plainly.

        The setup that is returned keeps only the caller's variables that are in use, and
        only the default methods that are quick on these rows.
        """
        readings = self._readings(frame)
        for reader, adapter, _ in readings:
            adapter.refuse_seen_rows(reader.training.rows)
        readers = [reading.reader for reading in readings]
        rows = _shared_rows(readers)
        _check_one_response(readers, rows.complete)
        lost, usable = int(rows.disputed.sum()), int((rows.disputed | rows.complete).sum())
        if lost > usable / 5 and self.options.missing == "auto":
            warn(
                f"{lost:,} of {usable:,} rows lack a predictor that only some candidates need. To "
                'compare like with like, all of them go without those rows. Use missing="impute" '
                'to keep every row, or missing="drop" to leave them out without this warning.'
            )
        used = {name: value for reader in readers for name, value in reader.captured.items()}
        response = tuple(dict.fromkeys(c for reader in readers for c in reader.response_columns))
        chosen = self.candidates
        if any(candidate.only_if_quick for candidate in chosen):
            quick = set.intersection(*map(_quick_methods, readings))
            chosen = [c for c in chosen if not c.only_if_quick or c.labels["method"] in quick]
        if readers[0].design.response.classes:
            chosen = [candidate.for_classes() for candidate in chosen]
        return replace(self, candidates=chosen, namespace=used, response_columns=response), rows

    def disputed_rows(self, frame: pd.DataFrame) -> Array:
        """The rows of another frame that only some candidates could train on."""
        if len({candidate.reading for candidate in self.candidates}) == 1:
            return np.zeros(len(frame), bool)
        return _shared_rows([reading.reader for reading in self._readings(frame)]).disputed

    def _readings(self, frame: pd.DataFrame) -> list[_Reading]:
        """The frame, read once in each of the candidates' ways."""
        readings = []
        for candidate in {c.reading: c for c in self.candidates}.values():
            options = replace(candidate.options, seed=0, progress=False)
            try:
                with captured():  # the trials give the warnings again
                    read = read_frame(frame, candidate.formula, options, self.namespace)
            except ConformalError as error:
                if len(self.formulas) == 1:
                    raise
                label = candidate.labels["formula"]
                raise ConformalError(f"With the formula {label!r}: {error}") from error.__cause__
            readings.append(_Reading(*read, options))
        return readings


def _quick_methods(reading: _Reading) -> set[str]:
    """Those of the main methods for which the model has a quick closed form."""
    reader, adapter, options = reading
    if reader.design.response.classes:
        return set()
    if options.model is None:
        return set(MAIN_METHODS)
    with captured():
        problem = build_problem(reader, adapter, options)
    return policy.quick_methods(problem)


def _shared_rows(readers: list[Reader]) -> SharedRows:
    usable = np.array([reader.training.usable for reader in readers])
    complete = np.logical_and.reduce(usable)
    if not complete.any():
        raise ConformalError(
            "No row has every predictor that the candidates use, so they cannot be compared on "
            'the same rows. Use missing="impute".'
        )
    return SharedRows(complete, usable.any(axis=0) & ~complete)


def _check_one_response(readers: list[Reader], rows: Array) -> None:
    """Bounds for `log(y)` are in the units of `y`, so it is the observed values that must agree."""
    first, *others = readers
    for other in others:
        if bool(first.design.response.classes) != bool(other.design.response.classes):
            raise ConformalError(
                "Some candidates give label sets and others intervals, which cannot be compared. "
                "Use only classifiers, or only regressors."
            )
        values = (np.asarray(reader.training.observed)[rows] for reader in (first, other))
        if not np.array_equal(*values):
            raise ConformalError(
                f"One formula predicts {first.design.response.label} and another "
                f"{other.design.response.label}, so their intervals cannot be compared. Give "
                "them one response. It may be inside log(), log1p() or sqrt(), which are undone."
            )


# What a study compares: every combination of its formulas, methods, models and scores.


#: The default methods. Those with few fits are always run, and the others if they need no refits.
MAIN_METHODS = ("split", "full", "jackknife_plus", "cv_plus", "jab")
FEW_FITS = ("split", "cv_plus")


@dataclass(frozen=True, eq=False)
class Candidate:
    formula: str
    options: Options
    labels: dict[str, Any]  # its columns in the result
    title: str  # the labels that tell it from the others, for messages
    only_if_quick: bool = False  # it is a default that would otherwise need many refits

    @property
    def reading(self) -> Hashable:
        """Equal for candidates that can train on the same rows of any frame."""
        options, needs = self.options, self.options.needs
        return self.formula, id(options.model), id(options.score), needs.fitted_model, needs.columns

    def for_classes(self) -> Candidate:
        """With the defaults under the names of those for classes."""
        defaults = {("model", "least squares"): Logistic.name, ("score", "absolute"): "probability"}
        labels = {key: defaults.get((key, value), value) for key, value in self.labels.items()}
        return replace(self, labels=labels)


def _candidates(
    formula: Any, methods: Any, fitters: dict[str, Any], scorers: dict[str, Score], shared: Options
) -> list[Candidate]:
    by_default = methods is None
    if by_default:
        methods = (
            MAIN_METHODS if all(s.uses_only_main_model for s in scorers.values()) else FEW_FITS
        )
        methods = [name for name in methods if name != "full" or shared.cluster is None]
    choices = {
        "formula": _labelled(formula, "formula", _formula, lambda text: " ".join(text.split())),
        "method": _labelled(methods, "methods", method_for, _name),
        "model": fitters,
        "score": scorers,
    }
    found = []
    for names in itertools.product(*choices.values()):
        labels = dict(zip(choices, names, strict=True))
        shown = [v for k, v in labels.items() if k == "method" or len(choices[k]) > 1]
        text, method, fitter, scorer = (choices[k][v] for k, v in labels.items())
        optional = by_default and labels["method"] not in FEW_FITS
        options = replace(shared, method=method, model=fitter, score=scorer)
        found.append(Candidate(text, options, labels, ", ".join(shown), optional))
    return found


def _formula(text: Any) -> str:
    if not isinstance(text, str):
        raise ConformalError(
            f'A formula must be text such as "y ~ x", not a {type(text).__name__}. To compare '
            "several, give a list or a dict of them."
        )
    return text


def _labelled(
    given: Any, option: str, resolve: Callable[[Any], Any], name: Callable[[Any], str]
) -> dict[str, Any]:
    """Label each item by its name, adding the settings that tell namesakes apart."""
    if isinstance(given, set | frozenset):
        raise ConformalError(f"{option}= is a set, which has no order. Use a list.")
    if isinstance(given, Mapping):
        items, labels = [resolve(v) for v in given.values()], [str(k) for k in given]
    else:
        items = [resolve(v) for v in (given if is_list_like(given) else [given])]
        labels = [_label(v, name(v), [w for w in items if name(w) == name(v)]) for v in items]
    if not items:
        raise ConformalError(f"{option}= is empty. Give at least one.")
    seen: Counter[str] = Counter()
    result = {}
    for label, item in zip(labels, items, strict=True):
        seen[label] += 1
        result[label if seen[label] == 1 else f"{label} #{seen[label]}"] = item
    return result


def _label(item: Any, name: str, namesakes: list[Any]) -> str:
    if len(namesakes) == 1:
        return name
    others = [_settings(other) for other in namesakes]
    differing = [
        f"{key}={value}"
        for key, value in _settings(item).items()
        if any(other.get(key) != value for other in others)
    ]
    return f"{name}({', '.join(differing)})" if differing else name


def _settings(item: Any) -> dict[str, str]:
    if isinstance(item, type):
        return {}
    values = {}
    if isinstance(item, Statsmodels):
        values = item.kwargs | item.fit_kwargs
    elif is_dataclass(item):
        values = {f.name: getattr(item, f.name) for f in fields(item)}
    elif hasattr(item, "get_params"):  # a Pipeline's steps show through their own settings
        values = {k: v for k, v in item.get_params().items() if not hasattr(v, "fit")}
        values.pop("steps", None)
    return {key: _brief(value) for key, value in values.items()}


def _brief(value: Any) -> str:
    text = repr(value.item() if getattr(value, "ndim", None) == 0 else value)
    if len(text) > 40 or re.search(r"\n| at 0x", text):
        return getattr(value, "__name__", None) or type(value).__name__
    return text


def _name(item: Method | Score | None) -> str:
    return "auto" if item is None else item.name


def _model_name(model: Any) -> str:
    if model is None:
        return "least squares"
    if isinstance(model, Statsmodels):
        return model.model.__name__
    steps = getattr(model, "steps", None)
    if isinstance(steps, list) and steps:
        return f"{_model_name(steps[-1][1])} in a Pipeline"
    return (model if isinstance(model, type) else type(model)).__name__
