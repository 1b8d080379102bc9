"""`explain`: find a result's row, work out its interval again, and check that the two agree."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.data.batch import Batch
from pdconformal.display import markup
from pdconformal.display.explanations.base import ExplainedRow
from pdconformal.display.explanations.intervals import IntervalExplanation
from pdconformal.display.explanations.label_sets import SetExplanation
from pdconformal.errors import ConformalError, counted, listing
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import numbers
from pdconformal.methods import Holdout, Split
from pdconformal.results import reports
from pdconformal.results.origin import Origin
from pdconformal.scores import Ordinal
from pdconformal.sets.labels import RankedLabel
from pdconformal.sets.ranks import exact
from pdconformal.sets.trace import RankTrace


def explain_interval(
    row: pd.DataFrame, explained: ExplainedRow, origin: Origin
) -> IntervalExplanation:
    alpha, predictor = explained.alpha, origin.predictor
    batch = _batch(row, origin, alpha)
    scale, rows = predictor.scale, batch.rows
    if batch.observed is not None:
        explained.observed = batch.observed[0]
    shown = row[["lower", "upper"]].to_numpy(dtype=float, na_value=np.nan)[0]
    if not len(rows):
        explained.no_interval = _why_no_set(batch, had_set=not np.isnan(shown).all())
        return IntervalExplanation(explained, None, np.nan, np.nan)

    with predictor.runner.call(), np.errstate(invalid="ignore", divide="ignore"):
        chunks = list(predictor.chunks(rows))
        traces = [sets.trace(exact(alpha), predictor.problem.labels) for _, sets, _ in chunks]
    trace, hulls = traces[0], np.array([trace.hull for trace in traces])
    low, high = hulls[:, :1].min(axis=0), hulls[:, 1:].max(axis=0)
    (lower,), (upper,) = scale.interval(low, high, rows.y, batch.responses, rows.id)
    # A library may round one row differently from many, as far as single precision.
    others = np.delete(predictor.observed, rows.id[rows.is_own])
    slack = 1e-6 * np.abs(others).max(initial=0)
    if not np.allclose([lower, upper], shown, rtol=1e-6, atol=slack, equal_nan=True):
        raise edited("this row's bounds are not those that the fit gives it")
    _, sets, calibration = chunks[0]
    if len(chunks) > 1:
        ordinary = " to ".join(map(markup.number, scale.response.undo(hulls[1])))
        note = (
            "No training row lacks what this row does, so these steps score held-out rows with the "
            "same missing values. The bounds also take in the method's ordinary interval, "
            f"{ordinary}."
        )
        explained.method = Split().describe(calibration)
        explained.notes.insert(0, note)
    if calibration.pool.rule_breakers and not isinstance(trace, RankTrace):
        note = 'A row that alone breaks a rule of clip="auto" counts as having the largest score.'
        explained.notes.insert(0, note)
    explained.pred, explained.y = sets.pred[0], rows.y[0]
    explained.unclipped = scale.response.undo(hulls[0])
    _place(explained, predictor, batch, rows.id[0])
    return IntervalExplanation(explained, trace, float(lower), float(upper))


def locate(
    frame: pd.DataFrame,
    label: Hashable,
    alpha: float | None,
    occurrence: int,
    columns: list[str],
) -> tuple[pd.DataFrame, ExplainedRow]:
    """The result's row that is meant, which must still have `columns`, and the call behind it."""
    origin: Origin = frame._origin
    predictor, alpha = origin.predictor, _chosen_alpha(origin, alpha)
    lost = [k for k in (*columns, *(["alpha"] if origin.long else [])) if k not in frame.columns]
    if lost:
        raise edited(f"it has no column {listing(lost)}")
    found = _positions(frame, label)
    if origin.long:
        found = found[frame["alpha"].to_numpy()[found] == alpha]
    if not isinstance(occurrence, int | np.integer) or not 0 <= occurrence < len(found):
        raise ConformalError(
            f"occurrence={occurrence!r} is out of range: {counted(len(found), 'row')} at "
            f"alpha={alpha:g} can be called {label!r}. The first is occurrence=0."
        )
    notes = []
    if len(found) > 1:
        notes.append(
            f"{len(found):,} rows have this label. This is occurrence={occurrence}, counting "
            "from 0."
        )
    if len(origin.alphas) > 1:
        notes.append(f"This is for alpha={alpha:g}; alpha= picks another.")
    row, claim = frame.iloc[[found[occurrence]]], None
    if frame._intact:
        [claim] = reports.claims({alpha: origin.checks.guarantees[alpha]})
    options, scale, roles = predictor.options, predictor.scale, frame._roles()
    values = {roles.title(k): markup.cells(row[k], 6)[0] for k in roles.predictors if k in row}
    return row, ExplainedRow(
        label=markup.label(row.index[0]),
        values=values,
        method=predictor.description,
        how=f"{predictor.method.title} with {predictor.adapter.name}",
        formula=predictor.formula,
        score=options.score.name,
        side=options.side,
        alpha=alpha,
        name=roles.name,
        scale=predictor.design.left_side,
        transformed=bool(scale.response.steps),
        clustered=options.cluster is not None,
        limits=(scale.low, scale.high),
        rules=scale.learned.words if scale.learned else [],
        claim=claim,
        notes=notes,
    )


def _place(explained: ExplainedRow, predictor: Predictor, batch: Batch, id: int) -> None:
    """Say which rows it is ranked among. `id` is -1 unless it is a training row."""
    if id >= 0:
        explained.own = predictor.own_rows.how
    if batch.rows.group is not None:
        explained.group = batch.group_names[batch.rows.group[0]]


def _why_no_set(batch: Batch, had_set: bool) -> str:
    """For a row that the fit cannot read."""
    if had_set:
        raise edited("a predictor of this row is now missing")
    if batch.undefined:
        return f"{[*batch.undefined][0]} cannot be computed"
    return "A predictor is missing"


def edited(cause: str) -> ConformalError:
    return ConformalError(
        f"This result was edited after it was made: {cause}. Use .predict() to make a new one."
    )


def _chosen_alpha(origin: Origin, alpha: float | None) -> float:
    for known in origin.alphas:
        if alpha is None or (isinstance(alpha, float | np.floating) and abs(alpha - known) < 1e-8):
            return known
    raise ConformalError(
        f"This result has alpha = {listing(origin.alphas)}, and not {alpha!r}. Use "
        ".predict(alpha=...) first."
    )


def _positions(frame: pd.DataFrame, label: Hashable) -> np.ndarray:
    try:
        return np.atleast_1d(np.arange(len(frame))[frame.index.get_loc(label)])
    except (KeyError, TypeError, IndexError, pd.errors.InvalidIndexError):
        raise ConformalError(
            f"No row has the label {label!r}. explain takes one label of the index, such as "
            f"{listing(frame.index[:3])}; for a position, use r.explain(r.index[position])."
        ) from None


def as_given(row: pd.DataFrame, origin: Origin) -> pd.DataFrame:
    """Rows of a result, with the input's columns under their own names again."""
    given = row.drop(columns=list(origin.renamed), errors="ignore")
    return given.rename(columns={new: old for old, new in origin.renamed.items()})


def _batch(row: pd.DataFrame, origin: Origin, alpha: float) -> Batch:
    """One row of the result, as the fit reads it."""
    predictor, id = origin.predictor, -1
    if origin.own_rows:
        columns = {("lower", alpha): "lower", "pred": "pred", "response": origin.response}
        identifiers: dict[Hashable, float] = {
            identifier: numbers(row[name])[0]
            for identifier, name in columns.items()
            if name in row and row[name].dtype.kind in "iuf"
        }
        id = origin.own_rows.possible_ids(row.index[0], identifiers)[0]
    if id < 0:
        return predictor.reader.read(as_given(row, origin))
    one, group_names = slice(id, id + 1), predictor.reader.training.group_names
    return Batch(np.ones(1, bool), predictor.rows[one], predictor.observed[one], group_names)


# `SetFrame.explain`: rank each of a row's labels again, and check that its set agrees.


def explain_set(row: pd.DataFrame, explained: ExplainedRow, origin: Origin) -> SetExplanation:
    predictor, shown = origin.predictor, row["labels"].item()
    assert isinstance(predictor, LabelPredictor)
    batch, truth = predictor.reader.read(as_given(row, origin)), None
    if origin.response in row and row[origin.response].notna().item():
        truth = row[origin.response].item()
        if batch.observed is not None and batch.observed[0] < len(predictor.classes):
            truth = predictor.classes[int(batch.observed[0])]  # as training spells it
    if not len(batch.rows):
        explained.no_interval = _why_no_set(batch, had_set=isinstance(shown, tuple))
        return SetExplanation(explained, pd.DataFrame(), None, "")

    identifiers = {name: values[0] for name, values in set_identifiers(batch).items()}
    for id in origin.own_rows.possible_ids(row.index[0], identifiers) if origin.own_rows else [-1]:
        table, p_other = _table(predictor, replace(batch.rows, id=np.array([id])), explained.alpha)
        if isinstance(shown, tuple) and set(table.index[table["in_set"]]) == set(shown):
            _place(explained, predictor, batch, id)
            ranking = _ranking(predictor, explained.group, id)
            return SetExplanation(explained, table, truth, ranking, p_other)
    raise edited("this row's set is not the one that the fit gives it")


def set_identifiers(batch: Batch) -> dict[Hashable, Array]:
    """Many rows have the same set, so they are told apart by their predictors and response."""
    predictors = np.asarray(batch.rows.fingerprint).astype(float)
    return {"predictors": batch.spread(predictors), "response": batch.spread(batch.rows.y)}


def _table(predictor: LabelPredictor, rows: Rows, alpha: float) -> tuple[pd.DataFrame, float]:
    """The working for each label, and the p-value of any other."""
    with predictor.runner.call():
        found = predictor.label_sets(Batch(np.ones(1, bool), rows, None), ())
        chunks = [list(predictor.ranked_labels(chunk, rows)) for chunk in predictor.chunks(rows)]
    # A row in two chunks gets the larger of its p-values for each label.
    ranked = [max(same, key=lambda one: one.p_values()[0]) for same in zip(*chunks, strict=True)]
    table = pd.DataFrame([_working(label) for label in ranked[: len(predictor.classes)]])
    if table["lowest_score"].equals(table["highest_score"]):
        table = table.drop(columns="highest_score").rename(columns={"lowest_score": "score"})
    table.insert(0, "probability", found.probabilities[0])
    table = table.assign(p_value=found.p_values[0], in_set=found.members(alpha)[0])
    table.index = pd.Index(list(predictor.classes), name="label", tupleize_cols=False)
    return table.iloc[found.order[0]], found.p_other[0]


def _working(label: RankedLabel) -> dict[str, float]:
    """Masses are in units of the new row's, so that equal ones are counts."""
    sets = label.sets
    [ranking], [tail] = sets.rankings, sets.pool.tails
    level = sets.from_end(tail, ranking.rows, np.zeros(1))
    below, others = sets.mass_below(tail, ranking, level), ranking.total - ranking.new_mass
    scores = -sets.bands_and_scores(tail, ranking.cols[ranking.others])[0].pred
    with np.errstate(divide="ignore", invalid="ignore"):
        at_least, n = np.round(np.ravel([others - below, others]) / ranking.new_mass, 10)
    return {
        "lowest_score": np.fmin.reduce(scores, initial=np.nan),
        "highest_score": np.fmax.reduce(scores, initial=np.nan),
        "at_least": at_least,
        "n": n,
    }


def _ranking(predictor: LabelPredictor, group: str, id: int) -> str:
    pool = predictor.pool
    among = "calibration rows"
    if predictor.reader.within_classes:
        among += " of that class"
    elif predictor.options.by_class:
        among += " of that class (small classes are taken together with the commonest)"
    if group:
        among += f" with {group}"
    words = (
        f"For each label, at_least counts those of the n {among} whose score is at least this "
        "row's, under the same fit."
    )
    if pool.cluster_masses is not None:
        words += " Each cluster counts as one, shared among its rows."
    elif pool.rows.ratio is not None:
        words += " Each counts by its shift weight, relative to this row's."
    if pool.delta is None:
        words += " The p-value is (1 + at_least) / (n + 1)."
    else:
        words += f" The p-value is an upper {1 - pool.delta:.4g} confidence limit for at_least / n."
    if isinstance(predictor.method, Holdout) and predictor.method.refit:
        words += " The scores come from the fit to the training part, not the probabilities shown."
    if not predictor.options.empty:
        words += " That of the likeliest label is put at 1, so that the set is never empty."
    if isinstance(predictor.options.score, Ordinal):
        words += " One that lies between higher ones is raised to the lesser, to leave no holes."
    if id >= 0 and predictor.has_lone_label[id]:
        words += " This row's own label is known from no other, so the set cannot name it."
    return words
