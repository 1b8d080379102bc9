"""The numbers behind one row's interval, and the steps that lead from them to it, in words."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.report import Claim

Array = np.ndarray


@dataclass
class Subject:
    """The row, and the call that it belongs to. `pred` and `y` are on the model's scale."""

    label: str
    values: dict[str, str]  # of its predictors
    method: str
    how: str
    formula: str
    score: str
    side: str
    alpha: float
    name: str  # of the response
    scale: str  # the formula's left-hand side
    transformed: bool  # the two differ
    observed: float
    claim: Claim | None
    notes: list[str]
    pred: float = np.nan
    y: float = np.nan
    own: str = ""  # for a training row, what is kept out of its interval
    group: str | None = None
    limits: tuple[float, ...] = (-np.inf, np.inf)
    unclipped: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class End:
    """One bound as an order statistic. Each candidate is start + sign * score * spread."""

    sign: int
    alpha: Fraction
    start: Array
    scores: Array
    spread: Array | None
    values: Array  # what is ranked: the scores, or the candidates times the sign
    order: Array
    k: int  # above the number of values, the bound is infinite
    bound: float

    @property
    def name(self) -> str:
        return "upper" if self.sign > 0 else "lower"

    def origin(self, row: Subject) -> str:
        """What `start` is."""
        quantile = f"{'high' if self.sign > 0 else 'low'} quantile"
        return quantile if row.score == "quantile" else "prediction"

    @property
    def chosen(self) -> int | None:
        return int(self.order[self.k - 1]) if self.k <= len(self.order) else None


@dataclass(frozen=True, eq=False)
class Ranked:
    """Bounds that are order statistics: of one list of scores, or of candidate ends."""

    labels: pd.Index
    y: Array
    fitted: Array | None  # each row's held-out prediction
    weights: Array | None  # as shares of the total, the new row's included
    ends: list[End]
    one_list: bool
    symmetric: bool  # both ends use the same scores
    delta: float | None

    @property
    def hull(self) -> tuple[float, float]:
        bounds = {end.sign: end.bound for end in self.ends}
        return bounds.get(-1, -np.inf), bounds.get(1, np.inf)


@dataclass(frozen=True, eq=False)
class Curve:
    """A set of the responses whose p-value exceeds alpha."""

    kind: str  # exact, grid, vote or classical
    n: int
    weighted: bool
    doubled: bool  # the p-value is twice the smaller of two one-sided ones
    curve: pd.DataFrame  # `p` holds from each `y` to the next
    tried: pd.DataFrame
    table: pd.DataFrame  # with `lower` and `upper`
    lower: Array  # of each piece
    upper: Array
    numbers: dict[str, float]

    @property
    def hull(self) -> tuple[float, float]:
        return self.lower.min(initial=np.inf), self.upper.max(initial=-np.inf)


def number(value: float) -> str:
    return markup.number(value, 6)


def ordinal(k: int) -> str:
    suffix = "th" if 10 < k % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(k % 10, "th")
    return f"{k:,}{suffix}"


_SCORED_BY = {
    "split": "Each of {rows} is scored by a model that was fitted without any of them",
    "naive": "The model is fitted once, and scored on the same {rows}",
    "nested": "The inner method gives an interval [L, U] for each of {rows} that it never saw",
    "cv_plus": "Each of {rows} is scored by the model fitted without its fold",
    "cross_conformal": "Each of {rows} is scored by the model fitted without its fold",
    "jab": "Each of {rows} is scored by the resample fits that omit it, taken together",
    "aggregated": "Each resample's fit scores the rows that it omits, which makes {scores}",
    "pooled": "Each resample's fit scores the rows that it omits, which makes {scores}",
}


def _scored(row: Subject, n: int) -> str:
    rows = markup.count(n, "other row" if row.own else "row")
    rows += f" with {row.group}" if row.group else ""
    text = _SCORED_BY.get(row.method, "Each of {rows} is scored by the model fitted without it")
    return text.format(rows=rows, scores=markup.count(n, "score"))


def _score(row: Subject) -> str:
    low, high = ("L", "U") if row.method == "nested" else ("low quantile", "high quantile")
    if row.method != "nested" and row.score != "quantile":
        low = high = "fitted"
    sides = {"upper": f"y − {high}", "lower": f"{low} − y"}
    if row.side != "both":
        text = sides[row.side]
    elif row.score == "signed":
        return f"{sides['upper']} for the upper end, and {sides['lower']} for the lower"
    else:
        text = "|y − fitted|" if low == high else f"max({sides['lower']}, {sides['upper']})"
    if row.score == "scaled" and row.method != "nested":
        return f"{text if row.side == 'both' else f'({text})'} / spread"
    return text


def _rank(work: Ranked) -> str:
    end, n = work.ends[-1], len(work.labels)
    alpha = f"{float(end.alpha):g}"
    split = "Each end gets half of alpha. " * (len(work.ends) > 1 and not work.symmetric)
    if work.weights is not None:
        return (
            f"{split}The scores carry weights, and this row's own share, "
            f"{markup.number(1 - work.weights.sum())}, is put at infinity. Count outwards until "
            f"the weights add up to 1 − {alpha} = {float(1 - end.alpha):g}."
        )
    if work.delta is not None:
        text = (
            f"The rank is the least k with P(Binomial({n:,}, 1 − {alpha}) < k) ≥ 1 − "
            f"{work.delta:g}: k = {end.k:,}."
        )
    else:
        product = f"{float((1 - end.alpha) * (n + 1)):.10g}"
        text = f"The rank is k = ⌈(1 − {alpha}) × ({n:,} + 1)⌉ = ⌈{product}⌉ = {end.k:,}."
    if not work.one_list and work.ends[0].sign < 0 and end.k <= n:
        text += f" From below it is j = {n:,} + 1 − k = {n + 1 - end.k:,}."
    return split + text


def ranked_steps(row: Subject, work: Ranked) -> list[str]:
    n = len(work.labels)
    steps = [f"{_scored(row, n)}. The score is {_score(row)}."]
    times = " × spread" * (work.ends[0].spread is not None)
    if not work.one_list:
        sums = (f"{e.name} = {e.origin(row)} {'−+'[e.sign > 0]} score{times}" for e in work.ends)
        steps.append(
            f"The fit behind each score also predicts at this row, and so proposes a candidate: "
            f"{markup.series(sums)}."
        )
    steps.append(_rank(work))
    taken = []
    for end in work.ends:
        if end.chosen is None:
            short = f"there are only {n:,}" if work.weights is None else "the weights fall short"
            taken.append(f"The {end.name} bound is infinite, since {short}.")
        elif work.one_list:
            score = number(end.scores[end.chosen])
            if not (work.symmetric and taken):
                which = "" if work.symmetric or len(work.ends) == 1 else f"{end.name} "
                taken.append(f"The {ordinal(end.k)} smallest {which}score is {score}.")
            spread = "" if end.spread is None else f" × {number(end.spread[0])}"
            score = f"({score})" if score.startswith("-") else score
            taken.append(
                f"{end.name.title()}: {number(end.start[0])} {'−+'[end.sign > 0]} {score}{spread} "
                f"= {number(end.bound)}."
            )
        else:
            place = ordinal(end.k if end.sign > 0 else n + 1 - end.k)
            taken.append(f"The {place} smallest {end.name} candidate is {number(end.bound)}.")
    if work.one_list and any(end.chosen is not None for end in work.ends):
        start = {
            "jackknife_minmax": "the outermost of the held-out fits' predictions",
            "nested": "the inner interval",
        }.get(row.method, "the quantiles" if row.score == "quantile" else "the prediction")
        taken.insert(1, f"Widen {start} at this row by it{', times the spread' * bool(times)}.")
    return [*steps, " ".join(taken)]


def curve_steps(row: Subject, work: Curve) -> list[str]:
    rows = markup.count(work.n, "other row" if row.own else "training row")
    rows += f" with {row.group}" if row.group else ""
    if work.kind == "classical":
        error, t = (number(work.numbers[name]) for name in ("error", "t"))
        sign = {"both": "±", "upper": "+", "lower": "−"}[row.side]
        return [
            f"Least squares predicts {number(row.pred)}. A new response's standard error about "
            f"that is {error}.",
            f"With {work.numbers['freedom']:,} degrees of freedom, Student's t leaves "
            f"{row.alpha / (2 if row.side == 'both' else 1):g} above {t}.",
            f"Take {number(row.pred)} {sign} {t} × {error}.",
        ]
    if work.kind == "vote":
        steps = [
            f"{_scored(row, work.n)}. The score is {_score(row)}.",
            "Try a response y for this row, and score it with each of the same fits. The table "
            "gives the range of y over which each row's score is at least this row's.",
        ]
    elif work.kind == "exact":
        steps = [
            f"Try a response y for this row: add it to the data, refit, and compare its score with "
            f"those of the {rows}. The score is {_score(row)}.",
            "The residuals are linear in y, so the range of y over which each row's score is at "
            "least this row's is known exactly. The table gives it.",
        ]
    else:
        steps = [
            f"Try a response y for this row: add it to the data, round every response to a grid "
            f"of {len(work.table):,} values, and refit.",
            f"Score the unrounded responses of the {rows}, and y. The score is {_score(row)}. Each "
            "grid value keeps the part of its cell that lies in its own fit's interval.",
        ]
    p = f"(1 + the number of scores at least as large as this row's) / ({work.n:,} + 1)"
    if work.weighted:
        p = "the share of the weight on this row and on the scores at least as large as its own"
    steps.append(
        f"The p-value of y is {p}{', taken on each side; double the smaller' * work.doubled}."
    )
    pieces = [f"[{number(a)}, {number(b)}]" for a, b in zip(work.lower, work.upper, strict=True)]
    kept = " ∪ ".join(pieces[:6] + [markup.GAP] * (len(pieces) > 6)) or "there is none"
    hull = " The result shows the hull of these pieces." * (len(pieces) > 1)
    return [*steps, f"Keep every y whose p-value exceeds {row.alpha:g}: {kept}.{hull}"]


def last_steps(row: Subject, lower: float, upper: float) -> list[str]:
    """From the model's scale to the bounds in the result."""
    if np.isnan(lower):
        return ["No response is left, so the set is empty: its bounds are NaN and its width is 0."]
    steps, (low, high) = [], row.unclipped
    if row.transformed:
        steps.append(
            f"All of that is in {row.scale}. In {row.name} it is {number(low)} to {number(high)}."
        )
    if low < row.limits[0] or high > row.limits[1]:
        steps.append(f"Clip it to the limits {' and '.join(map(number, row.limits))}.")
    return steps
