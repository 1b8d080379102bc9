"""Behind the explorer: fits that are made once, an outer test split, and the line of code."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Rows
from pdconformal.data.reader import Batch
from pdconformal.display import markup
from pdconformal.display.intervals import Drawing
from pdconformal.display.spec import Spec
from pdconformal.errors import ConformalError, ConformalWarning
from pdconformal.explorer import menus
from pdconformal.explorer.code import Source
from pdconformal.explorer.widget import Choice, Explorer, Menus, Slow, View
from pdconformal.fitting import options
from pdconformal.fitting.intervals import Intervals, intervals
from pdconformal.fitting.predictor import Chunk, Engine
from pdconformal.methods import METHODS, Nested, method_for
from pdconformal.methods.base import Method, check_share
from pdconformal.results import reports as facts
from pdconformal.results.fit import Fit
from pdconformal.results.frame import interval_frame
from pdconformal.scores.base import SCORES, score_for

NAMED = ("split", "full", "jackknife_plus", "cv_plus", "jab")
KEPT_FITS = 12
KEPT_NUMBERS = 2**25  # of predictions, for each fit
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
    if (levels := options.alphas(alpha)).listed:
        raise ConformalError("explore has a slider for one alpha. Start it at alpha=0.1, say.")
    check_share("test_size", test_size, 0.25)
    shared["random_state"] = options.seed(shared["random_state"])  # the code must repeat it
    first = method_for(method)
    if first is None:
        first = Fit(frame, formula, model=model, score=score, namespace=namespace, **shared).method
    lab = Lab(frame, namespace, test_size, {k: v for k, v in shared.items() if v is not None})
    lab.methods[first.name], lab.scores[(scorer := score_for(score)).name] = first, score
    if model is not None:
        mine = Source(namespace).name(model) or getattr(model, "__name__", type(model).__name__)
        lab.models = {f"yours: {mine}": lambda: model, **lab.models}
    settings = {name: menus.settings(known) for name, known in lab.methods.items()}
    chosen = tuple((name, value) for name, (value, _) in settings[first.name].items())
    choice = Choice(formula, first.name, chosen, [*lab.models][0], scorer.name, levels.values[0])
    titles = {name: known.title for name, known in lab.methods.items()}
    return Explorer(choice, Menus(titles, settings, [*lab.models], [*lab.scores]), lab)


class _Recalled(Engine):
    """An engine that keeps one batch's sets, so that a new alpha calls on no model at all."""

    def __init__(self, engine: Engine, rows: Rows) -> None:
        work, size = engine.problem.work, 0
        self._kept: list[Chunk] | None = []
        with work.call():
            chunks = engine.chunks(rows)
            before = work.n_fits
            for chunk in chunks:
                size += len(chunk.positions) * chunk.calibration.width
                if size > KEPT_NUMBERS and work.n_fits == before:  # no refit is saved
                    self._kept = None
                    break
                self._kept.append(chunk)
        vars(self).update(vars(engine))
        self.fits_for_new += work.n_fits - before

    def chunks(self, rows: Rows) -> Iterator[Chunk]:
        return super().chunks(rows) if self._kept is None else iter(self._kept)


class _Prepared:
    """A fit and some rows, ready for any alpha."""

    def __init__(self, fit: Fit, new_data: pd.DataFrame | None) -> None:
        self.fit, self.batch = fit, fit._batch(new_data)
        self.engine = _Recalled(fit._engine, self.batch.rows)

    def at(self, alpha: float) -> Intervals:
        fit = self.fit
        return intervals(self.engine, fit._units, fit._reader.groups, self.batch, (alpha,))


@dataclass(eq=False)
class _Entry:
    own: _Prepared
    outer: _Prepared | str  # or why there is none
    warnings: list[str]
    drawing: Drawing

    def chart(self, found: Intervals) -> Spec:
        (level,) = found.levels
        self.drawing.move(level.alpha, level.lower, level.upper)
        return self.drawing.chart(width=600, height=270)


class Lab:
    """Turns the state of the controls into a view."""

    def __init__(
        self,
        frame: pd.DataFrame,
        namespace: Mapping[str, Any],
        test_size: float,
        shared: dict[str, Any],
    ) -> None:
        self.name = Source(namespace).name(frame)
        self.frame, self.namespace, self.shared = frame.copy(), namespace, shared
        self.methods, self.models = dict(METHODS), dict(menus.MODELS)
        self.scores: dict[str, Any] = {name: name for name in SCORES}
        place = np.random.default_rng(shared["random_state"]).permutation(len(frame))
        self.tested = place < test_size * len(frame)
        self.cache: dict[Choice, _Entry] = {}

    def view(self, choice: Choice, patient: bool, draw: Callable[[Spec], None]) -> View:
        key, alpha = replace(choice, alpha=0.0), choice.alpha
        method = replace(self.methods[choice.method], **dict(choice.settings))
        given = {"model": self.models[choice.model](), "score": self.scores[choice.score]}
        entry = self.cache.pop(key, None) or self._prepare(choice, method, given, patient)
        self.cache = dict([*self.cache.items(), (key, entry)][-KEPT_FITS:])
        with _caught() as caught:
            found = entry.own.at(alpha)
        draw(chart := entry.chart(found))

        fit, notes = entry.own.fit, entry.drawing.notes
        fitted_at = fit._alphas.values[0]
        if fitted_at != alpha and (fit.score == "quantile" or isinstance(method, Nested)):
            notes.append(f"It was fitted for alpha={fitted_at:g}; the slider only recalibrates.")
        else:
            fit, fitted_at = _at(fit, alpha), alpha
        result = interval_frame(fit, entry.own.batch, fit._units.response, found, False)
        report = facts.of_result(result, result._origin)
        return View(
            result,
            chart,
            replace(report, notes=report.notes + notes),
            _outer_test(entry.outer, alpha),
            list(dict.fromkeys(entry.warnings + caught)),
            self._code(choice, method, given, fitted_at),
        )

    def chart(self, choice: Choice) -> Spec:
        entry = self.cache[replace(choice, alpha=0.0)]
        with _caught():
            return entry.chart(entry.own.at(choice.alpha))

    def _prepare(self, choice: Choice, method: Method, given: Any, patient: bool) -> _Entry:
        def fit(frame: pd.DataFrame, method: Method | str, own: bool = False) -> Fit:
            settings = {"method": method, "alpha": choice.alpha, **given, **self.shared}
            settings |= {"progress": False, "namespace": self.namespace, "own_rows_next": own}
            return Fit(frame, choice.formula, **settings)

        if not patient and choice.method != "split":
            with _caught(), suppress(ConformalError):  # the real fit will say what is wrong
                self._check_time(fit(self.frame, "split"), method)
        with _caught() as caught:
            own = _Prepared(fit(self.frame, method, own=True), None)
        outer: _Prepared | str
        with _caught():
            try:
                outer = _Prepared(fit(self.frame[~self.tested], method), self.frame[self.tested])
            except ConformalError as error:
                outer = f"It could not be run. {error}"
            return _Entry(own, outer, caught, _drawing(own, choice.alpha))

    def _check_time(self, probe: Fit, method: Method) -> None:
        """Time one fit, and ask before making thousands."""
        problem, started = probe._engine.problem, time.perf_counter()
        if any(not np.isscalar(s) for s in map(method.setting, menus.SETTINGS) if s is not None):
            return  # given rows or folds are counted only once they are placed
        fits = 2 * method.refits(problem) + method.own_refits(problem)
        if fits > 20:
            METHODS["split"].calibrate(problem)
            if (seconds := fits * (time.perf_counter() - started)) > PATIENCE:
                minutes = markup.count(max(1, round(seconds / 60)), "minute")
                raise Slow(f"That takes about {fits:,} fits, or roughly {minutes}.")

    def _code(self, choice: Choice, method: Method, given: Any, fitted_at: float) -> str:
        source, alpha = Source(self.namespace), choice.alpha
        usual = {"model": None, "score": "absolute", "side": "both", "random_state": 0}
        asked = {k: v for k, v in (given | self.shared).items() if k not in usual or v != usual[k]}
        name = self.name or next(n for n in _spare_names() if n not in self.namespace)
        if method.name in NAMED and fitted_at == alpha:
            offered = dict(choice.settings)
            if choice.method == "full" and given["model"] is None:
                offered = {}  # least squares needs no grid
            for setting in (f.name for f in fields(method) if f.name not in dict(choice.settings)):
                if method.setting(setting) is not METHODS[method.name].setting(setting):
                    offered[setting] = method.setting(setting)
            call = source.call(method.name, choice.formula, **offered, **asked, alpha=alpha)
        else:
            plain = method.name if repr(method) == repr(METHODS[method.name]) else method
            call = source.call("fit", choice.formula, method=plain, **asked, alpha=fitted_at)
            call += ".predict()" if fitted_at == alpha else f".predict(alpha={alpha!r})"
        comment = "" if self.name else f"  # {name} is the frame being explored"
        return "\n".join([*source.imports, f"{name}.conformal.{call}{comment}"])


def _spare_names() -> Iterator[str]:
    yield from ("df", "data")
    yield from (f"df{k}" for k in range(2, 10**6))


def _at(fit: Fit, alpha: float) -> Fit:
    """The same fits under another default alpha, as the line of code would give them."""
    twin = object.__new__(Fit)
    vars(twin).update(vars(fit), _alphas=options.Alphas((alpha,), False))
    return twin


def _drawing(own: _Prepared, alpha: float) -> Drawing:
    """On an axis with room for the slider's wider intervals, so that it holds still."""
    reach: list[float] = []
    for level in (0.01, 0.02, 0.05, alpha):
        found = own.at(level)
        ends = np.concatenate([found.levels[0].lower, found.levels[0].upper])
        if len(finite := ends[np.isfinite(ends)]):
            reach += [finite.min(), finite.max()]
    result = interval_frame(own.fit, own.batch, own.fit._units.response, found, False)
    return Drawing(result, facts.roles(result, result._origin), most=1000, reach=reach)


def _outer_test(outer: _Prepared | str, alpha: float) -> str:
    if isinstance(outer, str):
        return outer
    with _caught():
        (level,) = outer.at(alpha).levels
    batch: Batch = outer.batch
    assert batch.observed is not None
    y, known = batch.observed, batch.usable & ~np.isnan(batch.observed)
    if not (n := int(known.sum())):
        return "No complete row was left to test on."
    hits = int(((level.lower <= y) & (y <= level.upper)).sum())
    low = special.betaincinv(hits, n - hits + 1, 0.025) if hits else 0.0
    high = special.betaincinv(hits + 1, n - hits, 0.975) if hits < n else 1.0
    return (
        f"Refitted to {markup.count(outer.fit.n, 'row')}, it covers {hits / n:.1%} of the other "
        f"{n:,} (95% limits {low:.0%} to {high:.0%}), with mean width "
        f"{markup.number(level.width[known].mean())}."
    )


@contextmanager
def _caught() -> Iterator[list[str]]:
    """Collect the package's warnings, to show them in place."""
    texts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConformalWarning)
        yield texts
    texts += [str(w.message) for w in caught if w.category is ConformalWarning]
