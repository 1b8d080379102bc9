"""The facts in the display of a fit or a result: its method, guarantee, notes and columns."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.data.batch import Batch
from pdconformal.data.reader import Reader
from pdconformal.display import markup
from pdconformal.display.arrangement import Roles
from pdconformal.display.report import Action, Claim, Report
from pdconformal.errors import counted, listing
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.formula.table import MissingRule, describe_missing
from pdconformal.formula.terms import split_sides
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.engines.out_of_bag import OutOfBag
from pdconformal.models.prefit import Prefit
from pdconformal.results.checks.exchangeability import exchangeability
from pdconformal.results.checks.findings import Remedy, checked_guarantees
from pdconformal.results.inspection.errors import errors_at_hand
from pdconformal.results.inspection.outliers import words_on_outliers
from pdconformal.results.origin import Origin
from pdconformal.results.remedies import call_for, choice_as_call

MOST_TRAINING_POINTS = 1000  # behind a band
KINDS = {"both": "prediction intervals", "upper": "upper bounds", "lower": "lower bounds"}
MISSING_TREATMENTS = {
    MissingRule.IMPUTE: (
        "Missing values were imputed (a number gets the median and a was-missing column, a "
        "category a level of its own)"
    ),
    MissingRule.PASS: "Missing values were passed to the model",
    MissingRule.PASS_SOME: (
        "Missing values were passed to the model where it takes them; other rows were left out"
    ),
    MissingRule.DROP: "Rows with missing values were left out",
    MissingRule.DROP_FEW: 'Rows with missing values were left out (missing="impute" keeps them)',
}


def predictor_kinds(reader: Reader) -> dict[Hashable, str]:
    """The columns that bounds depend on, each as numeric, date or categorical."""
    kinds = dict(reader.design.predictors)
    kinds |= reader.spread.predictors if reader.spread else {}
    return kinds | dict.fromkeys(reader.group_columns, "categorical")


def roles(frame: pd.DataFrame, origin: Origin) -> Roles:
    """What each of a result's columns is, for its chart."""
    predictor, renamed = origin.predictor, origin.renamed
    reader, observed = predictor.reader, predictor.observed

    def training_rows() -> tuple[pd.DataFrame, np.ndarray]:
        count = min(MOST_TRAINING_POINTS, predictor.n)
        chosen = np.random.default_rng(0).choice(predictor.n, count, replace=False)
        rows = reader.frame.iloc[reader.trained_at[chosen]]
        return rows.rename(columns=renamed), observed[chosen]

    return Roles(
        str(predictor.response_name),
        origin.response,
        {renamed.get(name, name): kind for name, kind in predictor_kinds(reader).items()},
        origin.alphas,
        origin.long,
        {new: old for old, new in renamed.items()},
        _halves(frame, origin),
        training_rows,
    )


def _halves(frame: pd.DataFrame, origin: Origin) -> np.ndarray:
    """Which of split conformal's two fits gave each interval, unless the rows have been sorted."""
    predictor, own = origin.predictor, origin.own_rows
    if own and "pred" in own.identifiers and "pred" in frame and predictor.method.name == "split":
        repeats = len(origin.alphas)
        if np.array_equal(frame["pred"], np.tile(own.identifiers["pred"], repeats), equal_nan=True):
            return np.tile(np.where(own.ids >= 0, predictor.own_rows.part[own.ids], 0), repeats)
    return np.zeros(len(frame), int)


def title(origin: Origin) -> str:
    levels = markup.series(markup.percent(1 - alpha) for alpha in origin.alphas)
    kind = "label sets" if origin.predictor.has_classes else KINDS[origin.predictor.options.side]
    return f"{levels} {kind}"


def claims(guarantees: dict[float, Guarantee]) -> list[Claim]:
    return [
        Claim(1 - a, g.words, g.value > 0, g.value < 1 - a - 1e-9) for a, g in guarantees.items()
    ]


def of_result(origin: Origin, odd_sets: list[str]) -> Report:
    """`odd_sets` are notes on those that are empty, unbounded and so on."""
    predictor, checks = origin.predictor, origin.checks
    how, sizes = _how(predictor), list(origin.mean_sizes.values())
    if np.isfinite(sizes).all():
        how += f" Mean {predictor.size_name} {markup.series(map(markup.number, sizes))}."
    notes = [*origin.notes, *odd_sets, *_fit_notes(predictor), *checks.notes]
    actions = _actions(predictor, checks.advice, len(checks.new) > 0)
    return Report(title(origin), predictor.formula, how, claims(checks.guarantees), notes, actions)


def _actions(
    predictor: Predictor, advice: list[tuple[str, Remedy | None]], has_new_rows: bool
) -> list[Action]:
    observed = predictor.observed
    is_number = not predictor.has_classes and predictor.options.model is None
    is_number &= predictor.rows.offset is None  # which a classifier cannot take
    if is_number and np.isin(observed, [0, 1]).all() and np.ptp(observed):
        left, right = map(str.strip, split_sides(predictor.formula))
        formula = f"factor({left}) ~ {right}"
        numeric = dict.fromkeys(["score", "side", "clip", "method"])
        words = f"{left} is only ever 0 or 1. For label sets and chances, write factor({left})."
        advice = [*(a for a in advice if not a[0]), (words, Remedy(numeric, formula=formula))]
    of_fit = words_on_outliers(predictor) or _words_on_curve(predictor)
    actions, earlier = [], Remedy()
    for words, remedy in advice:
        if remedy and remedy.time is None:  # each call keeps the repairs before it
            remedy = earlier = remedy.after(earlier)
        call = call_for(remedy, predictor, has_new_rows) if remedy else ""
        if words or call:
            actions.append(Action(words or "To mend that:", call, remedy.columns if remedy else ()))
    return [*actions, Action(of_fit)] if of_fit else actions


def _words_on_curve(predictor: Predictor) -> str:
    """What to say if the learned band leaves out the model's own prediction for many rows."""
    options = predictor.options
    if options.score.name != "adaptive" or predictor.adapter.counts or options.alphas.first > 0.2:
        return ""
    if not isinstance(predictor.calibration, HeldOut | OutOfBag):
        return ""
    band = errors_at_hand(predictor.calibration).band
    outside = ((band.pred < band.low) | (band.pred > band.high)).sum()
    share = outside / max(1, np.isfinite(band.pred).sum())
    if share <= 0.05 or outside < 5:
        return ""
    return (
        f"The formula misses a curve: the band follows the data, and leaves out pred for "
        f"{share:.0%} of the calibration rows. To mend pred, try a log, a spline such as ns(x, 4), "
        "or an interaction."
    )


def guarantee_of_fit(predictor: Predictor, alpha: float) -> Guarantee:
    """That for new rows in general, unless the training rows themselves fail a check."""
    proven = {alpha: predictor.guarantee(alpha)}
    return checked_guarantees(proven, [exchangeability(predictor).duplicates])[alpha]


def of_fit(predictor: Predictor) -> Report:
    alphas = predictor.options.alphas.values
    proven = claims({alpha: guarantee_of_fit(predictor, alpha) for alpha in alphas})
    actions = _actions(predictor, [], False)
    notes = ["That is for new rows; each result states its own.", *_fit_notes(predictor)]
    return Report("Conformal fit", predictor.formula, _how(predictor), proven, notes, actions)


def method_words(predictor: Predictor) -> str:
    """The method, with the settings that took effect."""
    details = predictor.description.details
    return predictor.method.title + (f" ({', '.join(details)})" if details else "")


def _how(predictor: Predictor) -> str:
    reader, options, scale = predictor.reader, predictor.options, predictor.scale
    adapter = predictor.adapter
    model = ("a prefitted " if isinstance(adapter, Prefit) else "") + adapter.name
    words = [f"{markup.capital(method_words(predictor))} with {model}"]
    if options.score.name != "absolute":
        words[0] += f" and the {options.score.name} score"
    if reader.weights:
        words.append(f"weighted by {reader.weights.name}")
    if reader.by_names:
        words.append(f"calibrated within each {markup.series(reader.by_names)}")
    if reader.clusters:
        count = len(reader.clusters.known)
        words.append(f"holding out whole clusters ({count:,} values of {reader.clusters.name})")
    if reader.shift:
        words.append("reweighted for covariate shift")
    if np.isfinite(scale.high) or scale.low > scale.response.undo(np.array([-np.inf]))[0]:
        words.append(f"clipped to [{markup.number(scale.low)}, {markup.number(scale.high)}]")
    dropped = (
        f"{predictor.n_dropped:,} dropped as incomplete" if predictor.n_dropped else "none dropped"
    )
    text = f"{', '.join(words)}. {counted(predictor.n, 'row')} used, {dropped}."
    if scale.learned and scale.learned.words:
        text += f" Like the responses, the bounds are {markup.series(scale.learned.words)}."
    return text


def _fit_notes(predictor: Predictor) -> list[str]:
    design, notes = predictor.design, []
    missing_counts = predictor.reader.training.missing_counts
    if missing_counts:
        treatment = MISSING_TREATMENTS[design.missing]
        notes.append(f"{treatment}. In training: {describe_missing(missing_counts)}.")
    for columns, why in ((design.row_numbers, "row numbers"), (design.empty_columns, "empty")):
        if columns:
            notes.append(f"Left out of the dot, as {why}: {listing(columns)}.")
    if predictor.options.was_selected:
        notes.append(
            "It was chosen without its calibration rows, so the guarantee allows for that."
        )
    if predictor.reason:
        notes.append(f"method='auto' chose {predictor.method.title}: {predictor.reason}.")
        notes.append(f"In full: {choice_as_call(predictor)}.")
    if predictor.options.score.name == "ordinal":
        notes.append(f"The order of the classes is {listing(predictor.classes, 12)}.")
    if design.response.steps:
        label = predictor.response_name
        notes.append(f"Fitted to {design.left_side}; the bounds are in the units of {label}.")
    cause = _why_not_full_rank(predictor) if predictor.adapter.minimum_norm else None
    if cause:
        notes.append(f"{cause}, so the minimum-norm fit is used.")
    return notes


def _why_not_full_rank(predictor: Predictor) -> str | None:
    pool = predictor.pool
    (n, columns), held = pool.rows.X.shape, len(pool.source)
    n -= held if held < n else 0  # under split conformal, the calibration rows are never fitted
    if columns > n:
        return f"The design has more columns ({columns:,}) than the fit has rows ({n:,})"
    if predictor.design_rank < columns:
        return f"The design is collinear (rank {predictor.design_rank:,} with {columns:,} columns)"
    return None


def row_notes(
    predictor: Predictor, batch: Batch, found: Intervals | LabelSets, added: list[dict[Any, Any]]
) -> list[str]:
    """On the rows that were predicted. `added` has the result's own columns, for each alpha."""
    notes, n_own, n_lacking = [], batch.rows.is_own.sum(), (~batch.usable).sum()
    covered = [pd.Series(columns.get("covered")) for columns in added]
    if n_own:
        which = "These are" if n_own == len(batch.rows) else f"{n_own:,} of these are"
        notes.append(
            f"{which} training rows, each predicted without its own response; the share of them "
            "that is covered is not a validation."
        )
    elif covered[0].count():
        shares = markup.series(f"{hits.mean():.1%}" for hits in covered)
        notes.append(f"Covered: {shares} of {counted(covered[0].count(), 'new response')}.")
    if batch.n_coincidences:
        notes.append(
            f"Taken to be new, though each has a training row's label and values: "
            f"{counted(batch.n_coincidences, 'row')}. If they are training rows, the guarantee is "
            "not for them: predict them apart from the others."
        )
    if batch.missing_counts and not n_own:
        treated = "" if n_lacking else f" {MISSING_TREATMENTS[predictor.design.missing]}."
        notes.append(f"Missing in these rows: {describe_missing(batch.missing_counts)}.{treated}")
    n_undefined = np.any([*batch.undefined.values()], axis=0).sum()
    n_unseen = 0 if predictor.knows_levels else batch.has_unseen_level.sum()
    lack = f"No {predictor.answer_name} (NaN) for {{}}"
    for count, words in (
        (n_lacking - n_undefined, f"{lack} with a missing predictor."),
        (n_undefined, f"{lack} with a term that cannot be computed."),
        (n_unseen, "A level that training lacked: {}."),
    ):
        if count:
            notes.append(words.format(counted(count, "row")))
    hull = "The bounds are each set's hull, and .fit.sets() gives the pieces."
    n_in_pieces = found.n_in_pieces if isinstance(found, Intervals) else 0
    if n_in_pieces:
        notes.append(f"Sets with holes: {n_in_pieces:,}. {hull}")
    elif n_in_pieces is None and predictor.description.unions:
        notes.append(f"A set may have holes. {hull}")
    return notes
