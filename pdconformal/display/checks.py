"""The table of a result's checks."""

from __future__ import annotations

import math
import textwrap

from pdconformal.display import markup
from pdconformal.display.table import CaptionedFrame


class CheckTable(CaptionedFrame):
    """A result's checks, as `IntervalFrame.checks` returns them.

    Its facts are `alarms` (the checks that withdraw the guarantee) and `levels`.
    """

    @property
    def _intact(self) -> bool:
        return list(self.columns) == ["check", "passed", "p_value", "message"] and super()._intact

    def _caption(self) -> list[str]:
        level, advice = map(markup.percent, self._facts["levels"])
        return [
            "Checks",
            f"Exchangeability is tested at the {level} level, and evenness and range at {advice}. "
            "Passing proves nothing.",
        ]

    def _lines(self) -> list[tuple[str, str, bool]]:
        """For each check: its verdict, its message, and whether it passed."""
        lines = []
        for check, passed, p_value, message in self.itertuples(index=False):
            failure = "no guarantee" if check in self._facts["alarms"] else "advice"
            p = "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
            verdict = (
                "not run" if math.isnan(p_value) else f"{'passed' if passed else failure} ({p})"
            )
            lines.append((f"{check}: {verdict}.", message, passed))
        return lines

    def _body(self) -> str:
        return "".join(
            markup.callout(f"<b>{markup.escape(verdict)}</b> {markup.escape(message)}", passed)
            for verdict, message, passed in self._lines()
        )

    def __repr__(self) -> str:
        if not self._intact:
            return super().__repr__()
        lines = (f"{verdict} {message}" for verdict, message, _ in self._lines())
        wrapped = [textwrap.fill(line, 100, subsequent_indent="    ") for line in lines]
        return "\n".join([*wrapped, markup.wrapped(self._caption()[1:])])
