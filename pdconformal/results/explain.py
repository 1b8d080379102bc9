"""`IntervalFrame.explain`: finding a row, working its interval out again, and checking the two."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pdconformal.data.reader import Batch
from pdconformal.display import markup
from pdconformal.display.explanation import Explanation
from pdconformal.display.steps import Subject
from pdconformal.errors import ConformalError, listing
from pdconformal.methods.base import Method
from pdconformal.methods.problem import Calibration
from pdconformal.results import reports as facts
from pdconformal.results.working import working
from pdconformal.sets.ranks import exact

if TYPE_CHECKING:
    from pdconformal.results.frame import Origin


def explain(
    frame: pd.DataFrame,
    origin: Origin,
    intact: bool,
    label: Hashable,
    alpha: float | None,
    occurrence: int,
) -> Explanation:
    fit, alpha = origin.fit, _level(origin, alpha)
    if lost := [k for k in ("lower", "upper", *["alpha"] * origin.long) if k not in frame.columns]:
        raise _edited(f"it has no column {listing(lost)}")
    found = _positions(frame, label)
    if origin.long:
        found = found[frame["alpha"].to_numpy()[found] == alpha]
    if not isinstance(occurrence, int | np.integer) or not 0 <= occurrence < len(found):
        raise ConformalError(
            f"occurrence={occurrence!r} is out of range: {markup.count(len(found), 'row')} at "
            f"alpha={alpha:g} can be called {label!r}. The first is occurrence=0."
        )
    position, notes = int(found[occurrence]), []
    if len(found) > 1:
        notes.append(
            f"{len(found):,} rows have this label. This is occurrence={occurrence}, counting "
            "from 0."
        )
    if len(origin.guarantees) > 1:
        notes.append(f"This is for alpha={alpha:g}; alpha= picks another.")
    row, batch = frame.iloc[[position]], _batch(frame, origin, position)
    roles, reader, units, rows = facts.roles(frame, origin), fit._reader, fit._units, batch.rows
    observed = np.nan if batch.observed is None else float(batch.observed[0])
    given = batch.frame.rename(columns=origin.renamed)
    named = [name for name in roles.predictors if name in given.columns]
    subject = Subject(
        label=markup.label(row.index[0]),
        values={roles.title(k): markup.cells(given[k], 6)[0] for k in named},
        method="pooled" if fit.method.setting("aggregate") == "pooled" else fit.method.name,
        how=f"{fit.method.title} with {fit.model}",
        formula=fit.formula,
        score=fit.score,
        side=fit.side,
        alpha=alpha,
        name=roles.name,
        scale=facts.scale_name(fit),
        transformed=bool(units.response.steps),
        observed=observed,
        claim=facts.claims({alpha: origin.guarantees[alpha]})[0] if intact else None,
        notes=notes,
    )
    shown = row[["lower", "upper"]].to_numpy(dtype=float, na_value=np.nan)[0]
    if not len(rows):
        if not np.isnan(shown).all():
            raise _edited("a predictor of this row is now missing")
        return Explanation(subject, None, np.nan, np.nan)

    with fit._engine.problem.work.call():
        ((_, sets, calibration),) = fit._engine.chunks(rows)
        labels = reader.own.frame.index[reader.trained]
        steps = working(sets, calibration, exact(alpha), labels, float(rows.y[0]))
    low, high = steps.hull
    lower, upper = (units.bound(np.array([v]), rows.y, batch.observed)[0] for v in (low, high))
    if units.is_empty(np.array(low), np.array(high)):
        lower = upper = np.nan
    # A library may round one row differently from many, as far as single precision.
    slack = 1e-6 * float(np.abs(units.response.undo(calibration.problem.rows.y)).max())
    if not np.allclose([lower, upper], shown, rtol=1e-6, atol=slack, equal_nan=True):
        raise _edited("this row's bounds are not those that the fit gives it")
    subject.pred, subject.y = float(sets.pred[0]), float(rows.y[0])
    subject.limits = units.low, units.high
    if rows.id[0] >= 0:
        subject.own = _kept_out(fit.method, calibration, fit.n)
    subject.unclipped = tuple(units.response.undo(np.array([low, high])))
    if reader.groups and rows.group is not None:
        subject.group = reader.groups.describe(int(rows.group[0]))
    return Explanation(subject, steps, float(lower), float(upper))


def _kept_out(method: Method, calibration: Calibration, n: int) -> str:
    if method.name == "jab":
        return "only the resamples that omit it are used"
    if method.name == "split" and not method.setting("prefit"):
        return "it is ranked among the other rows of its part, by the fit to the other part"
    alone = calibration.pool.own or len(calibration.problem) == n - 1  # as for an outlier
    if alone or (method.name == "full" and calibration.problem.least_squares):
        return "its own response is kept out of every step"
    return "it and the rows dealt into the same part are kept out of every step"


def _edited(cause: str) -> ConformalError:
    return ConformalError(
        f"This result was edited after it was made: {cause}. Use .predict() to make a new one."
    )


def _level(origin: Origin, alpha: float | None) -> float:
    for known in origin.guarantees:
        if alpha is None or (isinstance(alpha, float | np.floating) and abs(alpha - known) < 1e-8):
            return known
    raise ConformalError(
        f"This result has alpha = {listing(origin.guarantees)}, and not {alpha!r}. Use "
        ".predict(alpha=...) first."
    )


def _positions(frame: pd.DataFrame, label: Hashable) -> np.ndarray:
    try:
        if not isinstance(label, Hashable):
            raise TypeError
        return np.atleast_1d(np.arange(len(frame))[frame.index.get_loc(label)])
    except (KeyError, TypeError, IndexError, pd.errors.InvalidIndexError):
        raise ConformalError(
            f"No row has the label {label!r}. explain takes one label of the index, such as "
            f"{listing(frame.index[:3])}; for a position, use r.explain(r.index[position])."
        ) from None


def _batch(frame: pd.DataFrame, origin: Origin, position: int) -> Batch:
    """The row as the fit reads it."""
    fit, own = origin.fit, origin.fit._reader.own
    if origin.own and origin.order == facts.order(frame):
        return own.take(np.array([position % len(own.frame)]))
    # A training row is recognised by its label and its values.
    row = pd.DataFrame(frame).iloc[[position]].drop(columns=list(origin.renamed), errors="ignore")
    return fit._batch(row.rename(columns={new: old for old, new in origin.renamed.items()}))
