"""`SetFrame.explain`: rank each of a row's labels again, and check that its set agrees."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.data.batch import Batch
from pdconformal.display.explanations.base import ExplainedRow
from pdconformal.display.explanations.label_sets import SetExplanation
from pdconformal.fitting.label_predictor import LabelPredictor
from pdconformal.results.explain import as_given, edited, without_set
from pdconformal.results.origin import Origin
from pdconformal.sets.labels import RankedLabel


def explain_set(row: pd.DataFrame, explained: ExplainedRow, origin: Origin) -> SetExplanation:
    predictor, shown = origin.predictor, row["labels"].item()
    assert isinstance(predictor, LabelPredictor)
    batch, truth = predictor.reader.read(as_given(row, origin)), None
    if origin.response in row and row[origin.response].notna().item():
        truth = row[origin.response].item()
        if batch.observed is not None and batch.observed[0] < len(predictor.classes):
            truth = predictor.classes[int(batch.observed[0])]  # as training spells it
    if not len(batch.rows):
        explained = without_set(explained, batch, had_set=isinstance(shown, tuple))
        return SetExplanation(explained, pd.DataFrame(), None, "")

    clues = {name: values[0] for name, values in set_clues(batch).items()}
    for id in origin.own_rows.possible_ids(row.index[0], clues) if origin.own_rows else [-1]:
        table, p_other = _table(predictor, replace(batch.rows, id=np.array([id])), explained.alpha)
        if isinstance(shown, tuple) and set(table.index[table["in_set"]]) == set(shown):
            explained = replace(explained, own=predictor.own_rows.how if id >= 0 else "")
            group = None if batch.rows.group is None else batch.group_names[batch.rows.group[0]]
            return SetExplanation(explained, table, truth, _ranking(predictor, group, id), p_other)
    raise edited("this row's set is not the one that the fit gives it")


def set_clues(batch: Batch) -> dict[Hashable, Array]:
    """Many rows have the same set, so they are told apart by their predictors and response."""
    predictors = np.asarray(batch.rows.fingerprint).astype(float)
    return {"predictors": batch.spread(predictors), "response": batch.spread(batch.rows.y)}


def _table(predictor: LabelPredictor, rows: Rows, alpha: float) -> tuple[pd.DataFrame, float]:
    """The working for each label, and the p-value of any other."""
    with predictor.problem.runner.call():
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


def _ranking(predictor: LabelPredictor, group: str | None, id: int) -> str:
    pool = predictor.calibration.pool
    among = "calibration rows"
    if predictor.training.within_classes:
        among += " of that class"
    if group is not None:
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
    if id >= 0 and predictor.has_lone_label[id]:
        words += " This row's own label is known from no other, so the set cannot name it."
    return words
