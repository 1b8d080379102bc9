"""`Options`: the settings that every call shares, checked once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pdconformal.core.settings import is_list_like
from pdconformal.core.splitter import Draw
from pdconformal.errors import ConformalError, listing, suggestion, warn
from pdconformal.formula import Response
from pdconformal.methods import (
    Classical,
    Full,
    Holdout,
    JaB,
    JackknifePlus,
    Nested,
    Split,
    method_for,
)
from pdconformal.methods.base import Method, Needs
from pdconformal.scores import Absolute, Probability, Score, score_for

MISSING = ("auto", "impute", "drop")


class Alphas(NamedTuple):
    values: tuple[float, ...]
    listed: bool  # a list gives long form, even a list of one

    @property
    def first(self) -> float:
        return self.values[0]


@dataclass(frozen=True, eq=False)
class Options:
    """`df.conformal.fit` documents them. Make them from a user's arguments with `of`."""

    method: Method | None  # None is "auto"
    score: Score
    alphas: Alphas
    clip: tuple[float | None, float | None]
    seed: int
    model: Any = None
    side: str = "both"
    by: Any = None
    cluster: Any = None
    shift: Any = None
    sample_weight: Any = None
    missing: str = "auto"
    n_jobs: int | None = None
    progress: bool | None = None
    drawn: Mapping[Draw, Any] = field(default_factory=dict)  # the splits of a saved fit
    in_estimator: bool = False  # if so, it may be a Pipeline's last step
    learns_limits: bool = False  # clip="auto"
    chooses_limits: bool = False  # nobody asked for that, so `fit` may do without it
    empty: bool = True  # whether a label set may be empty
    chooses_score: bool = False  # `fit` chooses `score`, once it has read the frame
    by_class: bool | None = None  # whether labels are ranked within the large classes
    was_selected: bool = False  # its training part chose it, and its calibration rows were random
    names: Mapping[str, str] = field(default_factory=dict)  # the caller's, of the arguments

    @classmethod
    def of(
        cls,
        *,
        method: Any = "auto",
        score: Any = "absolute",
        alpha: Any = 0.1,
        by: Any = None,
        clip: Any = None,
        empty: Any = True,
        random_state: Any = 0,
        **others: Any,
    ) -> Options:
        if is_list_like(by) and not isinstance(by, tuple):  # a tuple may be one column's label
            by = list(by)
        method = method_for(method)
        is_automatic = method is None  # a method that is named has the textbook's defaults
        if _is(score, "default"):
            score, others["chooses_score"] = "absolute", is_automatic
        if _is(clip, "auto") or _is(clip, "default"):
            others["chooses_limits"] = clip == "default"
            clip, others["learns_limits"] = None, clip == "auto" or is_automatic
        if not isinstance(empty, bool | np.bool_ | None):
            raise ConformalError(f"empty={empty!r} must be True or False.")
        others["empty"] = not is_automatic if empty is None else bool(empty)
        checked = parse_alphas(alpha), parse_clip(clip), parse_seed(random_state)
        return cls(method, score_for(score), *checked, by=by, **others)

    def keywords(self) -> dict[str, Any]:
        """The arguments from which `of` would make these options."""
        found = dict(vars(self))
        for name in ("drawn", "names", "chooses_score", "chooses_limits", "learns_limits"):
            del found[name]
        # Format 1 of saved fits lacks these, so they are left out at their defaults.
        for name in ("in_estimator", "empty", "by_class", "was_selected"):
            if bool(found[name]) == bool(getattr(Options, name)):
                del found[name]
        if self.learns_limits:
            found["clip"] = "auto"
        alphas = found.pop("alphas")
        found["alpha"] = list(alphas.values) if alphas.listed else alphas.first
        found["random_state"] = found.pop("seed")
        return found | {"method": self.method or "auto"}

    def __post_init__(self) -> None:
        self.score.tails(self.side)
        if not isinstance(self.missing, str) or self.missing not in MISSING:
            raise ConformalError(
                f"missing={self.missing!r} is unknown. {suggestion(self.missing, MISSING)}"
            )
        if self.cluster is not None and self.shift is not None:
            raise ConformalError(
                "cluster= cannot be used with shift=: the weights are for rows, and no theorem "
                "carries them over to clusters. Leave out one of them."
            )
        asked = {k: f"{k}=" for k in ("by", "shift", "cluster") if getattr(self, k) is not None}
        if not self.score.uses_only_main_model:
            asked = {"score": f"score={self.score.name!r}", **asked}
        for option, words in asked.items():
            why = self.needs.refuses.get(option)
            if self.method and why:
                raise ConformalError(f"{self.method.name} cannot be used with {words}: {why}.")

    def for_response(self, response: Response) -> Options:
        """The options that take effect for numbers or for classes. Any that cannot is refused."""
        name, for_classes = repr(response.label), self.score.for_classes
        if not response.classes:
            if for_classes:
                raise ConformalError(
                    f"score={self.score.name!r} is for classes, and {name} is taken as a number. "
                    "Write factor(...) around it, with a classifier or the default model."
                )
            return replace(self, empty=True, by_class=None)
        method, for_intervals = self.method, "is for intervals"
        for conflict, what, why in (
            (
                not (for_classes or self.score == Absolute()),
                f"score={self.score.name!r}",
                'is for intervals (use "probability", "cumulative" or "ordinal")',
            ),
            (self.side != "both", "side=", for_intervals),
            (self.clip != (None, None), "clip=", for_intervals),
            (isinstance(method, Full) and method.grid != Full.grid, "grid=", for_intervals),
            (isinstance(method, Classical), "The classical method", for_intervals),
            (isinstance(method, Nested), "The nested method", "moves the ends of an interval"),
            (
                isinstance(method, JaB) and method.aggregate == "pooled",
                'aggregate="pooled"',
                for_intervals,
            ),
        ):
            if conflict:
                raise ConformalError(
                    f"{what} {why}, and {name} has classes ({listing(response.classes, 3)}). Leave "
                    "it out or, for intervals, use a numeric response."
                )
        if self.by_class:
            is_proven = method is None or type(method) in (Split, Holdout, JackknifePlus, JaB)
            if not (is_proven and self.ranks_all_rows_alike):
                raise ConformalError(
                    "by_class=True is proven only for the methods split, holdout, jackknife_plus "
                    "and jab, with no by, cluster or shift. Use one of those, or "
                    f"by={name}, which ranks within every class."
                )
        # The default, |y - mu(x)|, is the probability score if y is 1 for the label.
        return replace(
            self, score=self.score if for_classes else Probability(), learns_limits=False
        )

    @property
    def needs(self) -> Needs:
        return self.method.needs if self.method else Needs()

    @property
    def ranks_all_rows_alike(self) -> bool:
        return self.by is None and self.cluster is None and self.shift is None


def parse_alphas(alpha: Any) -> Alphas:
    listed = np.iterable(alpha) and not isinstance(alpha, str)
    given = list(alpha) if listed else [np.asarray(alpha).item()]
    if not given:
        raise ConformalError("alpha=[] asks for nothing. Use alpha=0.1, or alpha=[0.05, 0.1].")
    for value in given:
        if not _is_number(value):
            raise ConformalError(
                f"alpha={value!r} is not a number. For 90% coverage, use alpha=0.1."
            )
        if not 0 < value < 1:
            level = max(value, 100 - value) if 1 <= value < 100 else 90
            raise ConformalError(
                f"alpha={value} is not between 0 and 1. For {level:g}% coverage, use "
                f"alpha={1 - level / 100:.10g}."
            )
    values = distinct_floats(given)
    largest = max(values)
    if largest > 0.5:
        warn(
            f"alpha={largest:g} asks for only {100 * (1 - largest):g}% coverage. For "
            f"{100 * largest:g}% coverage, use alpha={1 - largest:.10g}."
        )
    return Alphas(tuple(values), listed)


def distinct_floats(numbers: list[Any]) -> list[float]:
    """They go through text, so that a float32 0.1 is 0.1."""
    return list(dict.fromkeys(float(str(v) if isinstance(v, np.floating) else v) for v in numbers))


def parse_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise ConformalError(
            f"random_state={random_state!r} must be a whole number, 0 or more, or None for a "
            "new draw each time."
        )
    return int(random_state)


def parse_clip(limits: Any) -> tuple[float | None, float | None]:
    if limits is None:
        return None, None
    pair = list(limits) if np.iterable(limits) else []
    if len(pair) == 2 and all(v is None or _is_number(v) for v in pair):
        low, high = (None if value is None else float(value) for value in pair)
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise ConformalError(
        f"clip={limits!r} must be (low, high) with low below high. Either may be None, as in "
        'clip=(0, None). Or use clip="auto".'
    )


def _is(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
