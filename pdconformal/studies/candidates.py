"""What a study compares: every combination of its formulas, methods, models and scores."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from pdconformal.core.settings import is_list_like
from pdconformal.errors import ConformalError
from pdconformal.methods import method_for
from pdconformal.methods.base import Method
from pdconformal.models.logistic import Logistic
from pdconformal.models.spec import Statsmodels
from pdconformal.scores import Score, score_for

#: The default methods. Those with few fits are always run, and the others if they need no refits.
MAIN_METHODS = ("split", "full", "jackknife_plus", "cv_plus", "jab")
FEW_FITS = ("split", "cv_plus")


@dataclass(frozen=True, eq=False)
class Candidate:
    formula: str
    method: Method | None  # None is "auto"
    model: Any
    score: Score
    labels: dict[str, Any]  # its columns in the result
    title: str  # the labels that tell it from the others, for messages
    only_if_quick: bool = False  # it is a default that would otherwise need many refits

    def for_classes(self) -> Candidate:
        """With the defaults under the names of those for classes."""
        defaults = {("model", "least squares"): Logistic.name, ("score", "absolute"): "probability"}
        labels = {key: defaults.get((key, value), value) for key, value in self.labels.items()}
        return replace(self, labels=labels)


def candidates(
    formula: Any,
    methods: Any,
    model: Any,
    models: Any,
    score: Any,
    scores: Any,
    cluster: Any = None,
) -> list[Candidate]:
    if models is not None and model is not None:
        raise ConformalError("Give model= or models=, not both. Put every model in models=[...].")
    if scores is not None and not (isinstance(score, str) and score == "absolute"):
        raise ConformalError("Give score= or scores=, not both. Put every score in scores=[...].")
    given, option = (model, "model") if models is None else (models, "models")
    fitters = _labelled(given, option, lambda m: m, _model_name)
    scorers = _labelled(score if scores is None else scores, "scores", score_for, _name)
    by_default = methods is None
    if by_default:
        methods = (
            MAIN_METHODS if all(s.uses_only_main_model for s in scorers.values()) else FEW_FITS
        )
        methods = [name for name in methods if name != "full" or cluster is None]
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
        found.append(Candidate(text, method, fitter, scorer, labels, ", ".join(shown), optional))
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
    if isinstance(item, Statsmodels):
        values = item.kwargs | item.fit_kwargs
    elif isinstance(item, type):
        values = {}
    elif is_dataclass(item):
        values = {f.name: getattr(item, f.name) for f in fields(item)}
    elif hasattr(item, "get_params"):  # a Pipeline's steps show through their own settings
        values = {k: v for k, v in item.get_params().items() if not hasattr(v, "fit")}
        values.pop("steps", None)
    else:
        values = {}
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
