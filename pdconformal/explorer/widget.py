"""`Explorer`: controls for a conformal call, and the view that follows them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from importlib import resources
from typing import Any

import anywidget
import ipywidgets as widgets
import pandas as pd
import traitlets
import vl_convert
from IPython import get_ipython
from IPython.display import publish_display_data

from pdconformal.core.runner import progress_shown_by
from pdconformal.display import markup
from pdconformal.display.rendering import picture_bundle
from pdconformal.display.spec import Spec, as_json
from pdconformal.errors import in_words
from pdconformal.explorer import menus
from pdconformal.explorer.views import Choice, SlowChoice, View, ViewMaker


class Explorer(widgets.VBox):
    """The widget that ``df.conformal.explore`` returns.

    Attributes
    ----------
    result : IntervalFrame
        The intervals on view.
    code : str
        The Python that gives `result`.
    frame : DataFrame
        The rows being explored, as they were when it opened.
    alpha, method, model, score, formula : widget
        The controls. Setting ``.value`` is the same as using them.
    settings : dict
        Each method's own controls, as in ``settings["cv_plus"]["folds"]``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> explorer = engel.conformal.explore("foodexp ~ income")
    >>> explorer.method.value = "cv_plus"
    >>> print(explorer.code)
    engel.conformal.cv_plus("foodexp ~ income", folds=10, alpha=0.1)
    """

    def __init__(
        self, frame: pd.DataFrame, formula: str, namespace: Mapping[str, Any], **options: Any
    ) -> None:
        self._viewer = viewer = ViewMaker(frame, formula, namespace, **options)
        self.chart, first = LiveChart(), viewer.opening
        shown = viewer.view(first, patient=True)
        self.formula = widgets.Text(first.formula, continuous_update=False, **_look("formula", 720))
        step = 0.01 if round(first.alpha, 2) == first.alpha else 0.001
        self.alpha = widgets.FloatSlider(
            first.alpha,
            min=min(0.01, first.alpha),
            max=max(0.5, first.alpha),
            step=step,
            readout_format=".2f" if step == 0.01 else ".3f",
            **_look("alpha", 358),
        )
        methods = [(method.title, name) for name, method in viewer.methods.items()]
        self.method = _menu("method", methods, first.method, 276)
        self.model = _menu("model", [*viewer.models], first.model, 246)
        self.score = _menu("score", [*viewer.scores], first.score, 190)
        self.settings = {
            name: {
                setting: _menu(setting, values, getattr(method, setting), 177)
                for setting, values in menus.settings(method).items()
            }
            for name, method in viewer.methods.items()
        }
        self.status, self._above, self._below = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._frame_warning = widgets.HTML()
        self.proceed = widgets.Button(description="Run it anyway", layout={"display": "none"})
        wrap = {"flex_flow": "row wrap"}
        self._tuning = widgets.HBox(layout=wrap)
        choices = widgets.HBox([self.method, self.model, self.score], layout=wrap)
        controls = [self.formula, choices, self._tuning, self.status, self.proceed]
        # The words that change length come last, so that the chart holds still.
        super().__init__([*controls, self._above, self.chart, self._below, self._frame_warning])
        self.add_class(LIVE_CLASS)
        self._show(first, shown)

        self.alpha.observe(self._slide, "value")
        tuning = [control for own in self.settings.values() for control in own.values()]
        for control in (self.formula, self.method, self.model, self.score, *tuning):
            control.observe(lambda _: self._choose(patient=False), "value")
        self.proceed.on_click(lambda _: self._choose(patient=True))

    @property
    def result(self) -> pd.DataFrame:
        return self._view.result

    @property
    def code(self) -> str:
        return self._view.code

    @property
    def frame(self) -> pd.DataFrame:
        return self._viewer.explored.copy.copy()

    def _show_settings(self, hidden: Collection[str] = ()) -> dict[str, Any]:
        """Show the chosen method's own menus, and return them."""
        own = self.settings.get(self.method.value, {})
        self._tuning.children = [self.alpha, *(own[name] for name in own if name not in hidden)]
        return own

    def _check_frame(self, *_: Any) -> None:
        warning = self._viewer.explored.warning()
        self._frame_warning.value = warning and markup.block(markup.callout("", warning, False))

    def _show_progress(self, bar: str) -> None:
        self.status.value = markup.block(
            markup.callout("Fitting…", "", more=bar and markup.code(bar))
        )

    def _slide(self, _: Any) -> None:
        """The slider acts on the last good view, whatever the other controls now say."""
        before = self.status.value
        if self._try(self._choice._replace(alpha=round(self.alpha.value, 10)), patient=True):
            self.status.value = before

    def _choose(self, patient: bool) -> None:
        choice = Choice(
            self.formula.value,
            self.method.value,
            tuple((name, control.value) for name, control in self._show_settings().items()),
            self.model.value,
            self.score.value,
            round(self.alpha.value, 10),
        )
        self.proceed.layout.display = "none"
        self._show_progress("")
        self.add_class("pdconformal-busy")
        try:
            if self._try(choice, patient):
                self.status.value = ""
        finally:
            self.remove_class("pdconformal-busy")

    def _try(self, choice: Choice, patient: bool) -> bool:
        # An exception that left a callback would go to the browser's log, where nobody looks.
        try:
            with progress_shown_by(self._show_progress):
                self._show(choice, self._viewer.view(choice, patient))
        except SlowChoice as error:
            message, self.proceed.layout.display = str(error), None
        except KeyboardInterrupt:
            message = "Interrupted."
        except Exception as error:
            message = in_words(error)
        else:
            return True
        text = f'<span style="white-space:pre-wrap">{markup.escape(message)}</span>'
        lead = "The last good view is still shown."
        self.status.value = markup.block(markup.callout(lead, "", False, text))
        return False

    def _show(self, choice: Choice, view: View) -> None:
        self._choice, self._view, report = choice, view, view.report
        self.chart.show(view.chart)
        self.alpha.continuous_update = view.quick
        if choice.method == self.method.value:
            self._show_settings(view.unused)
        self._check_frame()
        self._above.value = markup.block(markup.heading(report.title, report.formula))
        box = "background:rgba(128,128,128,0.13);padding:6px 8px;border-radius:4px;margin:6px 0"
        code = (
            f'<code style="white-space:pre-wrap;user-select:all">{markup.escape(view.code)}</code>'
        )
        self._below.value = markup.block(
            report.proof(),
            markup.callout("Outer test.", view.tested),
            *(markup.callout("", text, False) for text in view.warnings),
            markup.paragraph(code, box),
            markup.note(" ".join([report.how, *report.notes])),
        )

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """With a picture, for a saved notebook that has no kernel behind it."""
        view = self._view
        lines = [view.report.how, *(claim.words for claim in view.report.claims), view.tested]
        title = {"text": view.report.title, "subtitle": markup.wrapped(lines).splitlines()}
        data, metadata = picture_bundle(as_json(view.chart | {"title": title}), repr(self))
        return super()._repr_mimebundle_(**kwargs) | data, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        publish_display_data(data, metadata)
        if "image/png" in data:
            publish_display_data(saved_picture(data["image/png"], metadata["image/png"]["width"]))
        get_ipython().events.register("post_run_cell", self._check_frame)  # any cell may edit it

    def __repr__(self) -> str:
        view = self._view
        lines = markup.wrapped([view.tested, self._viewer.explored.warning()])
        return f"{view.report.text()}\n{lines}\n{view.code}"


def _look(name: str, width: int) -> dict[str, Any]:
    return {
        "description": name,
        "style": {"description_width": "68px"},
        "layout": {"width": f"{width}px", "max_width": "99%"},
    }


def _menu(name: str, options: list[Any], value: Any, width: int) -> widgets.Dropdown:
    return widgets.Dropdown(options=options, value=value, **_look(name, width))


class LiveChart(anywidget.AnyWidget):
    """A chart that is not built again when only its data change, as under the slider."""

    _esm = vl_convert.javascript_bundle(
        resources.files(__package__).joinpath("live_chart.js").read_text(encoding="utf-8")
    )
    _css = """
    .pdconformal-chart svg { max-width: 100%; height: auto; border-radius: 4px; }
    .pdconformal-busy .pdconformal-chart { opacity: 0.35; }
    """

    # JSON as text, since ipywidgets would walk through every value of a nested object.
    spec = traitlets.Unicode().tag(sync=True)
    datasets = traitlets.Unicode().tag(sync=True)

    def show(self, chart: Spec) -> None:
        whole = as_json(chart)
        with self.hold_sync():
            self.datasets = json.dumps(whole.pop("datasets"))
            self.spec = json.dumps(whole)


# The picture that stands in for the explorer when a saved notebook has no kernel behind it.
#
# JupyterLab prefers a widget to the PNG in the same output, even a widget that is gone, and then
# shows "model not found". So a second output holds the picture again, hidden, with a style that
# swaps the two unless a live explorer is on view. It is a script, since a sanitised export drops
# scripts but prints a style as text. Exports and untrusted notebooks use the first output's PNG.


LIVE_CLASS = "pdconformal-explorer"

_NOT_LIVE = f".jp-OutputArea-child:not(:has(.{LIVE_CLASS}))"
_STYLE = (
    f"{_NOT_LIVE}:has(+ * .pdconformal-saved) {{ display: none; }}"
    f"{_NOT_LIVE} + * .pdconformal-saved {{ display: block !important; max-width: 100%; }}"
)


def saved_picture(png_base64: str, width: int) -> dict[str, str]:
    """The data of the output that follows the explorer's own."""
    html = (
        f'<style>{_STYLE}</style><img class="pdconformal-saved" style="display:none" '
        f'alt="The explorer as it opened" width="{width}" src="data:image/png;base64,{png_base64}">'
    )
    script = f'if (typeof element !== "undefined") element.innerHTML = {json.dumps(html)};'
    return {"application/javascript": script, "text/plain": ""}
