"""Behind the explorer: fits that are made once, an outer test split, and the line of code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.binomial import clopper_pearson
from pdconformal.core.capture import Caught, captured
from pdconformal.core.settings import check_share
from pdconformal.data.batch import Batch
from pdconformal.data.weights import check_column_name
from pdconformal.display import markup
from pdconformal.display.intervals import Drawing
from pdconformal.display.spec import Spec
from pdconformal.errors import ConformalError, ConformalWarning, counted
from pdconformal.explorer import menus
from pdconformal.explorer.code import CodeWriter, ExploredFrame
from pdconformal.explorer.planning import Plan
from pdconformal.explorer.widget import Choice, Explorer, Menus, SlowChoice, View
from pdconformal.fitting.options import Alphas, Options, parse_alphas, parse_seed
from pdconformal.fitting.predictor import Intervals
from pdconformal.formula import column
from pdconformal.methods import METHODS, Nested, method_for
from pdconformal.methods.base import Method
from pdconformal.results import reports
from pdconformal.results.fit import Fit
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.results.frame import IntervalFrame, interval_frame
from pdconformal.scores import SCORES, Probability, score_for

NAMED = ("split", "full", "jackknife_plus", "cv_plus", "jab")
#: Defaults, which the line of code leaves out.
USUAL = {"model": None, "score": "absolute", "side": "both", "missing": "auto", "random_state": 0}
KEPT_FITS = 12
KEPT_NUMBERS = 2**25  # of predictions, for each fit
QUICK_ROWS = 20_000  # for which the chart follows a drag of the slider
PATIENCE = 30.0  # seconds


def explore(
    frame: pd.DataFrame,
    formula: str,
    namespace: Mapping[str, Any],
    *,
    method: Any,
    alpha: Any,
    model: Any,
    score: Any,
    test_size: float,
    **shared: Any,
) -> Explorer:
    if (levels := parse_alphas(alpha)).listed:
        raise ConformalError("explore has a slider for one alpha. Start it at alpha=0.1, say.")
    check_share("test_size", test_size, 0.25)
    shared["random_state"] = parse_seed(shared["random_state"])  # the code must repeat it
    views = ViewMaker(
        frame, namespace, test_size, {k: v for k, v in shared.items() if v is not None}
    )
    if method is None or (first := method_for(method)) is None:
        options = Options.of(alpha=alpha, model=model, score=score, **shared)
        plan = Plan(frame, formula, options, namespace)
        with captured():  # the view's own fits will give any warning
            first = plan.opening() if method is None else plan.automatic()
    views.methods[first.name], views.scores[(scorer := score_for(score)).name] = first, score
    if model is not None:
        mine = CodeWriter(namespace).name(model) or getattr(model, "__name__", type(model).__name__)
        views.models = {f"yours: {mine}": lambda: model, **views.models}
    settings = {name: menus.settings(known) for name, known in views.methods.items()}
    chosen = tuple((name, value) for name, (value, _) in settings[first.name].items())
    choice = Choice(formula, first.name, chosen, [*views.models][0], scorer.name, levels.values[0])
    titles = {name: known.title for name, known in views.methods.items()}
    return Explorer(choice, Menus(titles, settings, [*views.models], [*views.scores]), views)


class _PreparedRows:
    """A fit and some rows, ready for any alpha."""

    def __init__(self, fitted: FittedFormula, frame: pd.DataFrame, batch: Batch) -> None:
        self.fitted, self.frame, self.batch = fitted, frame, batch
        self.kept = fitted.predictor.keep_sets(batch, KEPT_NUMBERS)

    def at(self, alpha: float) -> Intervals:
        return self.fitted.predictor.intervals(self.batch, [alpha], self.kept)

    def result(self, found: Intervals, fitted_at: float) -> IntervalFrame:
        """As the line of code would give it, from a fit whose default alpha is `fitted_at`."""
        options = replace(self.fitted.options, alphas=Alphas((fitted_at,), False))
        fitted = replace(self.fitted, options=options)
        return interval_frame(Fit(fitted), fitted, self.frame, self.batch, found, False)


@dataclass(eq=False)
class _PreparedChoice:
    method: Method
    unused: set[str]  # settings that have no effect with this model
    own: _PreparedRows
    outer: _PreparedRows | str  # or why there is none
    warnings: list[str]
    drawing: Drawing

    def chart(self, found: Intervals) -> Spec:
        (level,) = found.bounds
        self.drawing.move(level.alpha, level.lower, level.upper)
        return self.drawing.chart(width=600, height=270)


class ViewMaker:
    """Turns the state of the controls into a view."""

    def __init__(
        self,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        test_size: float,
        shared: dict[str, Any],
    ) -> None:
        self.explored = ExploredFrame(frame, namespace)
        self.frame, self.namespace, self.shared = self.explored.copy, namespace, shared
        self.methods, self.models = dict(METHODS), dict(menus.MODELS)
        self.scores: dict[str, Any] = {
            k: k for k, score in SCORES.items() if not isinstance(score, Probability)
        }
        unit = np.arange(len(frame))
        if shared.get("cluster") is not None:  # the test rows are whole clusters
            check_column_name(shared["cluster"], "cluster")
            unit = pd.factorize(column(frame, shared["cluster"], "cluster"), use_na_sentinel=False)[
                0
            ]
        place = np.random.default_rng(shared["random_state"]).permutation(unit.max(initial=-1) + 1)
        self.tested = (place < test_size * len(place))[unit]
        self.cache: dict[Choice, _PreparedChoice] = {}

    def view(self, choice: Choice, patient: bool, draw: Callable[[Spec], None]) -> View:
        key, alpha = replace(choice, alpha=0.0), choice.alpha
        given = {"model": self.models[choice.model](), "score": self.scores[choice.score]}
        entry = self.cache.pop(key, None) or self._prepare(choice, given, patient)
        self.cache = dict([*self.cache.items(), (key, entry)][-KEPT_FITS:])
        with captured() as caught:
            found = entry.own.at(alpha)
        draw(chart := entry.chart(found))

        options, notes = entry.own.fitted.options, entry.drawing.notes
        fitted_at = options.alphas.first
        if fitted_at != alpha and (
            options.score.name == "quantile" or isinstance(entry.method, Nested)
        ):
            notes.append(f"It was fitted for alpha={fitted_at:g}; the slider only recalibrates.")
        else:
            fitted_at = alpha
        result = entry.own.result(found, fitted_at)
        report = result._view().report
        return View(
            result,
            chart,
            replace(report, notes=report.notes + notes),
            _outer_test(entry.outer, alpha),
            list(dict.fromkeys(entry.warnings + _texts(caught))),
            self._code(choice, entry, given, fitted_at),
            entry.unused,
            quick=entry.own.kept is not None and len(result) <= QUICK_ROWS,
        )

    def chart(self, choice: Choice) -> Spec:
        entry = self.cache[replace(choice, alpha=0.0)]
        with captured():
            return entry.chart(entry.own.at(choice.alpha))

    def _prepare(self, choice: Choice, given: Any, patient: bool) -> _PreparedChoice:
        def options(method: Method) -> Options:
            return Options.of(method=method, alpha=choice.alpha, **given, **self.shared)

        def fit(**which: Any) -> FittedFormula:
            return FittedFormula.of(frame, choice.formula, options(method), self.namespace, **which)

        frame, method = self.frame, replace(self.methods[choice.method], **dict(choice.settings))
        with captured():  # the real fits will give any warning
            plan = Plan(frame, choice.formula, options(method), self.namespace)
            unused = plan.unused_settings(method)
            method = replace(method, **{k: getattr(METHODS[method.name], k) for k in unused})
            if not patient and (seconds := plan.seconds(method)) > PATIENCE:
                raise SlowChoice(
                    f"That takes roughly {counted(max(1, round(seconds / 60)), 'minute')}, for "
                    f"{counted(plan.fits(method), 'fit')} and {len(frame):,} rows."
                )
        with captured() as caught:
            fitted = fit(own_rows_next=True)
            own = _PreparedRows(fitted, *fitted.read(None))
        outer: _PreparedRows | str
        with captured():
            try:
                fitted, test = fit(subset=np.flatnonzero(~self.tested)), frame[self.tested]
                outer = _PreparedRows(fitted, test, fitted.reader.read(test))
            except ConformalError as error:
                outer = f"It could not be run. {error}"
            drawing = _drawing(own, choice.alpha)
        return _PreparedChoice(method, unused, own, outer, _texts(caught), drawing)

    def _code(self, choice: Choice, entry: _PreparedChoice, given: Any, fitted_at: float) -> str:
        writer, method, alpha = CodeWriter(self.namespace), entry.method, choice.alpha
        asked = {k: v for k, v in (given | self.shared).items() if k not in USUAL or v != USUAL[k]}
        if method.name in NAMED and fitted_at == alpha:
            menus_shown = {name for name, _ in choice.settings} - entry.unused
            settings = {
                field.name: value
                for field in fields(method)
                if (value := getattr(method, field.name))
                is not getattr(METHODS[method.name], field.name)
                or field.name in menus_shown
            }
            call = writer.call(method.name, choice.formula, **settings, **asked, alpha=alpha)
        else:
            plain = method.name if repr(method) == repr(METHODS[method.name]) else method
            call = writer.call("fit", choice.formula, method=plain, **asked, alpha=fitted_at)
            call += ".predict()" if fitted_at == alpha else f".predict(alpha={alpha!r})"
        return "\n".join([*writer.imports, f"{self.explored.name}.conformal.{call}"])


def _drawing(own: _PreparedRows, alpha: float) -> Drawing:
    """On an axis with room for the slider's wider intervals, so that it holds still."""
    found = own.fitted.predictor.intervals(own.batch, [alpha, 0.01, 0.02, 0.05], own.kept)
    ends = np.array([(bounds.lower, bounds.upper) for bounds in found.bounds])
    finite = ends[np.isfinite(ends)]
    reach = [finite.min(), finite.max()] if len(finite) else []
    result = own.result(found._replace(bounds=found.bounds[:1]), alpha)
    return Drawing(result, reports.roles(result, result._origin), most=1000, reach=reach)


def _outer_test(outer: _PreparedRows | str, alpha: float) -> str:
    if isinstance(outer, str):
        return outer
    with captured():
        (level,) = outer.at(alpha).bounds
    batch: Batch = outer.batch
    assert batch.observed is not None
    y, known = batch.observed, batch.usable & ~np.isnan(batch.observed)
    if not (n := int(known.sum())):
        return "No complete row was left to test on."
    hits = int(((level.lower <= y) & (y <= level.upper)).sum())
    low, high = clopper_pearson(hits, n)
    return (
        f"Refitted to {counted(outer.fitted.n, 'row')}, it covers {hits / n:.1%} of the other "
        f"{n:,} (95% limits {low:.0%} to {high:.0%}), with mean width "
        f"{markup.number(level.width[known].mean())}."
    )


def _texts(caught: list[Caught]) -> list[str]:
    """The package's own warnings, to show in place."""
    return [warning.text for warning in caught if warning.category is ConformalWarning]
