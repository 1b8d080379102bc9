"""The facts in the display of a fit or a result: its method, guarantee, notes and columns."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.arrangement import Roles
from pdconformal.display.report import Action, Claim, Report
from pdconformal.errors import counted, listing
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.predictor import Predictor
from pdconformal.formula import numbers
from pdconformal.formula.table import MissingRule, describe_missing
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.engines.out_of_bag import OutOfBag
from pdconformal.models.prefit import Prefit
from pdconformal.results.checks.exchangeability import exchangeability
from pdconformal.results.checks.findings import Remedy, checked_guarantees
from pdconformal.results.inspection.errors import errors_at_hand
from pdconformal.results.inspection.outliers import words_on_outliers
from pdconformal.results.origin import Origin
from pdconformal.results.remedies import call_for, choice_as_call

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


def roles(frame: pd.DataFrame, origin: Origin) -> Roles:
    """What each of a result's columns is, for its chart."""
    reader = origin.predictor.reader
    depends = dict(reader.design.predictors)
    depends |= reader.spread.predictors if reader.spread else {}
    depends |= dict.fromkeys(reader.groups.names if reader.groups else (), "categorical")
    return Roles(
        str(origin.predictor.response_name),
        origin.response,
        {origin.renamed.get(name, name): kind for name, kind in depends.items()},
        origin.alphas,
        origin.long,
        {new: old for old, new in origin.renamed.items()},
        _halves(frame, origin),
        partial(_training_rows, origin),
    )


def _halves(frame: pd.DataFrame, origin: Origin) -> np.ndarray | None:
    """Which of split conformal's two fits gave each interval, unless the rows have been sorted."""
    predictor, own, repeats = origin.predictor, origin.own_rows, len(origin.alphas)
    if not (
        own and "pred" in own.identifiers and "pred" in frame and predictor.method.name == "split"
    ):
        return None
    in_order = np.array_equal(
        frame["pred"], np.tile(own.identifiers["pred"], repeats), equal_nan=True
    )
    if not (in_order and predictor.own_rows.part.any()):
        return None
    return np.tile(np.where(own.ids >= 0, predictor.own_rows.part[own.ids], 0), repeats)


def _training_rows(origin: Origin, most: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A random sample of the training rows, under the result's names, and their responses."""
    reader, observed = origin.predictor.reader, origin.predictor.training.observed
    chosen = np.random.default_rng(0).choice(len(observed), min(most, len(observed)), replace=False)
    rows = reader.frame.iloc[np.flatnonzero(reader.design.trained)[chosen]]
    return rows.rename(columns=origin.renamed), observed[chosen]


def title(origin: Origin) -> str:
    levels = markup.series(markup.percent(1 - alpha) for alpha in origin.alphas)
    kind = "label sets" if origin.predictor.has_classes else KINDS[origin.predictor.options.side]
    return f"{levels} {kind}"


def claims(guarantees: dict[float, Guarantee]) -> list[Claim]:
    return [
        Claim(1 - a, g.words, g.value > 0, g.value < 1 - a - 1e-9) for a, g in guarantees.items()
    ]


def of_result(frame: pd.DataFrame, origin: Origin, missing: int, odd_sets: list[str]) -> Report:
    """`missing` rows have no set, and `odd_sets` are notes on those that have one."""
    predictor, how = origin.predictor, _how(origin.predictor)
    sizes = list(origin.mean_sizes.values())
    if np.isfinite(sizes).all():
        how += f" Mean {predictor.size_name} {markup.series(map(markup.number, sizes))}."
    notes = [*_row_notes(frame, origin, missing), *odd_sets, *_fit_notes(predictor)]
    hull = "The bounds are each set's hull, and .fit.sets() gives the pieces."
    if origin.n_in_pieces:
        notes.append(f"Sets with holes: {origin.n_in_pieces:,}. {hull}")
    elif origin.n_in_pieces is None and predictor.description.unions:
        notes.append(f"A set may have holes. {hull}")
    notes += origin.checks.notes
    has_new_rows = len(origin.checks.new) > 0
    actions = _actions(predictor, origin.checks.advice, has_new_rows)
    proven = claims(origin.checks.guarantees)
    return Report(title(origin), predictor.formula, how, proven, notes, actions)


def _actions(
    predictor: Predictor, advice: list[tuple[str, Remedy | None]], has_new_rows: bool
) -> list[Action]:
    observed, left = predictor.training.observed, predictor.reader.design.left_side
    is_number = not predictor.has_classes and predictor.options.model is None
    is_number &= predictor.problem.rows.offset is None  # which a classifier cannot take
    if is_number and np.isin(observed, [0, 1]).all() and np.ptp(observed):
        formula = f"factor({left}) ~{predictor.formula.partition('~')[2]}"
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
    if predictor.options.score.name != "adaptive" or predictor.adapter.counts:
        return ""
    if (
        not isinstance(predictor.calibration, HeldOut | OutOfBag)
        or predictor.options.alphas.first > 0.2
    ):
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


def guarantees_of_fit(predictor: Predictor) -> dict[float, Guarantee]:
    proven = {alpha: predictor.guarantee(alpha) for alpha in predictor.options.alphas.values}
    return checked_guarantees(proven, [exchangeability(predictor).duplicates])


def of_fit(predictor: Predictor) -> Report:
    proven = guarantees_of_fit(predictor)
    notes = _fit_notes(predictor)
    notes.insert(0, "That is for new rows; each result states its own.")
    return Report(
        "Conformal fit",
        predictor.formula,
        _how(predictor),
        claims(proven),
        notes,
        _actions(predictor, [], False),
    )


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
    design, notes = predictor.reader.design, []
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
    pool = predictor.calibration.pool
    (n, columns), held = pool.rows.X.shape, len(pool.source)
    n -= held if held < n else 0  # under split conformal, the calibration rows are never fitted
    if columns > n:
        return f"The design has more columns ({columns:,}) than the fit has rows ({n:,})"
    if predictor.design_rank < columns:
        return f"The design is collinear (rank {predictor.design_rank:,} with {columns:,} columns)"
    return None


def _row_notes(frame: pd.DataFrame, origin: Origin, missing: int) -> list[str]:
    levels, notes = len(origin.alphas), []
    lack = f"No {origin.predictor.answer_name} (NaN) for {{}}"
    if origin.n_own:
        every = origin.n_own == len(frame) // levels - missing
        which = "These are" if every else f"{origin.n_own:,} of these are"
        notes.append(
            f"{which} training rows, each predicted without its own response; the share of them "
            "that is covered is not a validation."
        )
    elif origin.response is not None and frame["covered"].count() >= levels:
        n = int(frame["covered"].count()) // levels
        hits = frame["covered"].to_numpy(dtype=bool, na_value=False)
        alphas = frame["alpha"].to_numpy() if origin.long else origin.alphas[0]
        shares = (f"{(hits & (alphas == a)).sum() / n:.1%}" for a in origin.alphas)
        notes.append(f"Covered: {markup.series(shares)} of {counted(n, 'new response')}.")
    if origin.n_coincidences:
        notes.append(
            f"Taken to be new, though each has a training row's label and values: "
            f"{counted(origin.n_coincidences, 'row')}. If they are training rows, the guarantee is "
            "not for them: predict them apart from the others."
        )
    if origin.missing_counts and not origin.n_own:
        rule = origin.predictor.reader.design.missing
        treated = "" if missing else f" {MISSING_TREATMENTS[rule]}."
        notes.append(f"Missing in these rows: {describe_missing(origin.missing_counts)}.{treated}")
    for count, words in (
        (missing - origin.n_undefined, f"{lack} with a missing predictor."),
        (origin.n_undefined, f"{lack} with a term that cannot be computed."),
        (origin.n_unseen, "A level that training lacked: {}."),
    ):
        if count:
            notes.append(words.format(counted(count, "row")))
    return notes


def interval_notes(frame: pd.DataFrame, origin: Origin) -> list[str]:
    lower, upper, width = (numbers(frame[name]) for name in ("lower", "upper", "width"))
    side, notes = origin.predictor.options.side, []
    unbounded = (np.isinf(lower) & (side != "upper")) | (np.isinf(upper) & (side != "lower"))
    empty = np.isnan(lower) & (width == 0)
    for which, words in ((unbounded, "Unbounded"), (empty, "Empty sets (NaN bounds, width 0)")):
        if which.any():
            notes.append(f"{words}: {which.sum():,} of {(width >= 0).sum():,}.")
    if unbounded.any() and origin.predictor.method.name == "full":
        notes.append(
            "A full conformal set is unbounded if there are too few rows for its alpha, or if the "
            "row's predictors are so extreme that the refit bends to any trial response. For such "
            "rows, use jackknife_plus."
        )
    return notes
