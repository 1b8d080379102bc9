"""Behind the explorer: from the state of its controls to a view, with fits that are made once."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.core.settings import check_share
from pdconformal.data.batch import Batch
from pdconformal.display import markup
from pdconformal.display.intervals import Drawing
from pdconformal.display.report import Report
from pdconformal.display.spec import Spec
from pdconformal.errors import ConformalError, ConformalWarning, counted
from pdconformal.explorer import menus
from pdconformal.fitting.code import CodeWriter
from pdconformal.fitting.fit_formula import fit_formula
from pdconformal.fitting.options import Alphas, Options, parse_alphas, parse_seed
from pdconformal.fitting.predictor import Predictor
from pdconformal.fitting.setup import build_problem, read_frame
from pdconformal.methods import METHODS, JackknifePlus, Nested, Split, method_for, policy
from pdconformal.methods.base import Cost, Method
from pdconformal.results.fit import Fit
from pdconformal.results.frame import IntervalFrame, interval_frame
from pdconformal.results.remedies import by_name
from pdconformal.scores import SCORES, Probability, score_for
from pdconformal.studies.comparison import draw_set_aside

#: The methods that the accessor has a call for.
NAMED = ("split", "full", "jackknife_plus", "cv_plus", "jab")
#: Defaults, which the line of code leaves out.
USUAL = {
    "model": None,
    "score": "absolute",
    "side": "both",
    "missing": "auto",
    "random_state": 0,
}
KEPT_FITS = 12
KEPT_NUMBERS = 2**25  # of predictions, for each fit
QUICK_ROWS = 20_000  # for which the chart follows a drag of the slider
PATIENCE = 30.0  # seconds


class Choice(NamedTuple):
    """The state of the controls."""

    formula: str
    method: str
    settings: tuple[tuple[str, Any], ...]
    model: str
    score: str
    alpha: float


class View(NamedTuple):
    result: pd.DataFrame
    chart: Spec
    report: Report
    tested: str  # how it did on the outer test split
    warnings: list[str]
    code: str
    unused: set[str]  # settings that have no effect with this model, whose menus are hidden
    quick: bool  # whether another alpha takes only a moment


class SlowChoice(Exception):
    """A choice that would take so long that the user is asked first."""


class _KeptRows:
    """Some rows' sets, ready for any alpha."""

    def __init__(self, predictor: Predictor, frame: pd.DataFrame, batch: Batch) -> None:
        self.predictor, self.frame, self.batch = predictor, frame, batch
        self.kept = predictor.keep_sets(batch, KEPT_NUMBERS)

    def result(self, alpha: float, fitted_at: float) -> IntervalFrame:
        """As the line of code would give it, from a fit whose default alpha is `fitted_at`."""
        predictor = self.predictor.with_options(alphas=Alphas((fitted_at,), False))
        found = predictor.intervals(self.batch, [alpha], self.kept)
        return interval_frame(Fit(predictor), predictor, self.frame, self.batch, found, False)


class _FittedChoice:
    """A choice's fits: to all the rows and, for an honest check, to all but the `tested` ones."""

    def __init__(
        self, fit: Callable[..., Predictor], method: Method, unused: set[str], tested: Array
    ) -> None:
        self.method, self.unused, self.failure = method, unused, ""
        with captured() as self.warnings:
            predictor = fit(own_rows_next=True)
            self.own = _KeptRows(predictor, *predictor.read(None))
        self.alpha, test = predictor.options.alphas.first, self.own.frame[tested]
        with captured():
            # The axis has room for the slider's wider intervals, so that it holds still.
            wide = predictor.intervals(
                self.own.batch, [self.alpha, 0.01, 0.02, 0.05], self.own.kept
            )
            self.reach = np.ravel([(bounds.lower, bounds.upper) for bounds in wide.bounds.values()])
            try:
                refit = fit(subset=np.flatnonzero(~tested))
                self.test = _KeptRows(refit, test, refit.reader.read(test))
            except ConformalError as error:
                self.failure = f"It could not be run. {error}"

    def outer_test(self, alpha: float) -> str:
        """How the refit does on the tested rows."""
        if self.failure:
            return self.failure
        with captured():
            result = self.test.result(alpha, alpha)
        if not result["covered"].count():
            return "No complete row was left to test on."
        found = result.coverage().iloc[0]
        return (
            f"Refitted to {counted(result.fit.n, 'row')}, it covers {found['coverage']:.1%} of the "
            f"other {found['n']:,.0f} (95% limits {found['ci_lower']:.0%} to "
            f"{found['ci_upper']:.0%}), with mean width {markup.number(found['mean_width'])}."
        )


class ExploredFrame:
    """A copy of the user's frame, and the name by which the code refers to it."""

    def __init__(self, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.copy, own_name = frame.copy(), CodeWriter(namespace).name(frame)
        spare = (name for name in ("df", "data", "explored") if name not in namespace)
        self.name, self.is_named = own_name or next(spare, "explored_frame"), own_name is not None
        # `namespace` is a snapshot. A notebook's own variables also show a name being reassigned.
        notebook = vars(sys.modules["__main__"])
        self._variables = notebook if notebook.get(self.name) is frame else namespace

    def warning(self) -> str:
        """Why the code would not give the view if it were run as it stands, or ""."""
        remedy = f"To run the code, first set {self.name} to this explorer's .frame."
        if not self.is_named:
            return f"The frame being explored has no name. {remedy}"
        now = self._variables.get(self.name)
        if isinstance(now, pd.DataFrame) and self.copy.equals(now):
            return ""
        return f"{self.name} has changed since the explorer opened on a copy of it. {remedy}"


class ViewMaker:
    """What the menus hold, the `opening` choice, and the view of any choice."""

    def __init__(
        self,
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
    ) -> None:
        alphas = parse_alphas(alpha)
        if alphas.listed:
            raise ConformalError("explore has a slider for one alpha. Start it at alpha=0.1, say.")
        check_share("test_size", test_size, 0.25)
        seed = shared["random_state"] = parse_seed(shared["random_state"])  # for the code to repeat
        self.shared = {name: value for name, value in shared.items() if value is not None}
        self.explored, self.namespace = ExploredFrame(frame, namespace), namespace
        self.tested = draw_set_aside(frame, test_size, shared["cluster"], seed)
        self.cache: dict[Choice, _FittedChoice] = {}

        first = None if method is None else method_for(method)
        if first is None:
            options = Options.of(alpha=alpha, model=model, score=score, **shared)
            plan = Plan(frame, formula, options, namespace)
            with captured():  # the view's own fits will give any warning
                first = plan.opening() if method is None else plan.automatic()
        self.methods = {**METHODS, first.name: first}
        self.scores = {k: k for k, known in SCORES.items() if not isinstance(known, Probability)}
        score_name = score_for(score).name
        self.scores[score_name] = score
        self.models = menus.models()
        if model is not None:
            name = CodeWriter(namespace).name(model)
            name = name or getattr(model, "__name__", type(model).__name__)
            self.models = {f"yours: {name}": model, **self.models}
        settings = tuple((name, getattr(first, name)) for name in menus.settings(first))
        first_model = next(iter(self.models))
        self.opening = Choice(formula, first.name, settings, first_model, score_name, alphas.first)

    def view(self, choice: Choice, patient: bool) -> View:
        """Raises `SlowChoice` unless told to be patient."""
        key, alpha = choice._replace(alpha=0), choice.alpha
        given = {"model": self.models[choice.model], "score": self.scores[choice.score]}
        entry = self.cache.pop(key, None) or self._fit(choice, given, patient)
        self.cache = dict([*self.cache.items(), (key, entry)][-KEPT_FITS:])
        any_alpha = entry.own.predictor.options.score.any_alpha
        fitted_at = alpha if any_alpha and not isinstance(entry.method, Nested) else entry.alpha
        with captured() as caught:
            result = entry.own.result(alpha, fitted_at)
        drawing = Drawing(result, result._roles(), most=1000, reach=entry.reach)
        report = result._report()
        notes = [*(action.words for action in report.actions), *report.notes, *drawing.notes]
        if fitted_at != alpha:
            notes.append(f"It was fitted for alpha={fitted_at:g}; the slider only recalibrates.")
        ours = (w.text for w in [*entry.warnings, *caught] if w.category is ConformalWarning)
        return View(
            result,
            drawing.chart(None, 600, 270),
            report._replace(notes=notes),
            entry.outer_test(alpha),
            list(dict.fromkeys(ours)),
            self._code(choice, entry, given, fitted_at),
            entry.unused,
            quick=entry.own.kept is not None and len(result) <= QUICK_ROWS,
        )

    def _fit(self, choice: Choice, given: Any, patient: bool) -> _FittedChoice:
        frame = self.explored.copy
        method = replace(self.methods[choice.method], **dict(choice.settings))
        options = partial(Options.of, alpha=choice.alpha, **given, **self.shared)
        with captured():  # the real fits will give any warning
            plan = Plan(frame, choice.formula, options(method=method), self.namespace)
            unused = plan.unused_settings(method)
            method = replace(method, **{k: getattr(type(method), k) for k in unused})
            seconds = 0 if patient else plan.seconds(method)
            if seconds > PATIENCE:
                raise SlowChoice(
                    f"That takes roughly {counted(max(1, round(seconds / 60)), 'minute')}, for "
                    f"{counted(plan.fits(method), 'fit')} and {len(frame):,} rows."
                )
            fit = partial(
                fit_formula, frame, choice.formula, options(method=method), self.namespace
            )
        return _FittedChoice(fit, method, unused, self.tested)

    def _code(self, choice: Choice, entry: _FittedChoice, given: Any, fitted_at: float) -> str:
        writer, method, alpha = CodeWriter(self.namespace), entry.method, choice.alpha
        asked = {k: v for k, v in (given | self.shared).items() if k not in USUAL or v != USUAL[k]}
        default = METHODS.get(method.name)  # a user's own method has none, or has its parent's
        if method.name in NAMED and type(method) is type(default) and fitted_at == alpha:
            on_show = {name for name, _ in choice.settings} - entry.unused
            settings = {
                name: getattr(method, name)
                for name in (field.name for field in fields(method))
                if name in on_show or getattr(method, name) is not getattr(default, name)
            }
            call = writer.call(method.name, choice.formula, **settings, **asked, alpha=alpha)
        else:
            call = writer.call(
                "fit", choice.formula, method=by_name(method), **asked, alpha=fitted_at
            )
            call += ".predict()" if fitted_at == alpha else f".predict(alpha={alpha!r})"
        return "\n".join([*writer.imports, f"{self.explored.name}.conformal.{call}"])


# What a choice would cost, and which of its settings matter, before any of its fits is made.


FEW_FITS = 20  # which are not worth timing
OPENING_SECONDS = 5.0
SECONDS_PER_PAIR = 1e-7  # for an own row and a candidate, over all the passes that a view makes


class Plan:
    """The rows and the model of a choice, ready to try any method on."""

    def __init__(
        self, frame: pd.DataFrame, formula: str, options: Options, namespace: Mapping[str, Any]
    ) -> None:
        reader, adapter = read_frame(frame, formula, options, namespace)
        self.resolver = reader.resolver(options.seed)
        self.problem = build_problem(reader, adapter, options)

    def automatic(self) -> Method:
        return policy.choose(self.problem, self.problem.alpha)[0]

    def opening(self) -> Method:
        """Jackknife+ if it needs no refits, or else what "auto" picks, or split if that is slow."""
        closed_form = self.fits(JackknifePlus()) <= FEW_FITS
        method = JackknifePlus() if closed_form else self.automatic()
        return method if self.seconds(method) <= OPENING_SECONDS else Split()

    def unused_settings(self, method: Method) -> set[str]:
        """An exact solver needs no grid, and a forest's own trees are its resamples."""
        solver = self.problem.solver
        if method.name == "full" and solver.add_row:
            return {"grid"}
        return {"resamples"} if method.name == "jab" and solver.ensemble else set()

    def fits(self, method: Method) -> int:
        """For the own rows, and again for the outer test."""
        cost = self._cost(method)
        return 2 * cost.fits + cost.own_fits

    def seconds(self, method: Method) -> float:
        """Roughly how long a view would take."""
        fits, pairs = self.fits(method), self._cost(method).own_pairs * len(self.problem)
        return (fits * self._seconds_per_fit if fits > FEW_FITS else 0) + pairs * SECONDS_PER_PAIR

    def _cost(self, method: Method) -> Cost:
        return method.resolved(self.resolver).cost(self.problem)

    @cached_property
    def _seconds_per_fit(self) -> float:
        started = time.perf_counter()
        Split().calibrate(self.problem)
        return time.perf_counter() - started
