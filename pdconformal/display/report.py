"""What is said of a result or a fit: what was done, what is proven, and what needs action."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from pdconformal.display import markup

MOST_COEFFICIENTS = 15


class Claim(NamedTuple):
    """What is aimed for at one alpha, and what is proven."""

    target: float
    words: str
    proven: bool
    is_below_target: bool = False

    @property
    def lead(self) -> str:
        if self.proven and self.is_below_target:
            aim = f"Aims at {markup.percent(self.target)}, and usually covers about that."
            return f"{aim} Proven for the worst case:"
        return f"Target {markup.percent(self.target)}."

    def __str__(self) -> str:
        return f"{self.lead} {self.words}"


class Action(NamedTuple):
    """Something that the user should see to."""

    words: str
    call: str = ""  # that does so
    columns: Collection[Hashable] = ()  # that it names


class Report(NamedTuple):
    """The words about a fit or a result."""

    title: str
    formula: str
    how: str
    claims: list[Claim]
    notes: list[str]
    actions: Sequence[Action] = ()

    def head(self) -> str:
        heading = markup.heading(self.title, self.formula)
        return heading + markup.sentence(self.how) + self.proof() + self.to_do()

    def to_do(self) -> str:
        parts = []
        for action in self.actions:
            call = f" <div>{markup.code(action.call)}</div>" if action.call else ""
            parts.append(markup.callout("", action.words, False, call))
        return "".join(parts)

    def proof(self) -> str:
        return "".join(
            markup.callout(claim.lead, claim.words, claim.proven) for claim in self.claims
        )

    def text(self) -> str:
        lines = [
            markup.wrapped([f"{self.title}: {self.formula}", self.how, *map(str, self.claims)])
        ]
        for action in self.actions:
            lines += [markup.wrapped([action.words]), textwrap.indent(action.call, "    ")]
        return "\n".join(filter(None, [*lines, markup.wrapped(self.notes)]))


def fit_html(report: Report, coefficients: pd.DataFrame | None) -> str:
    """The words about a fit and, if it is linear, its coefficients."""
    parts = [report.head(), markup.note(*report.notes)]
    if coefficients is not None:
        table, more = _first_coefficients(coefficients)
        parts += [markup.table(table), markup.note(more)]
    return markup.block(*parts)


def fit_text(report: Report, coefficients: pd.DataFrame | None) -> str:
    if coefficients is None:
        return report.text()
    table, more = _first_coefficients(coefficients)
    text = table.rename_axis([None] * table.index.nlevels).to_string()
    return f"{report.text()}\n\n{text}\n\n{more}".rstrip("\n")


def _first_coefficients(coefficients: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """As text, and a note on any others. Each has its own digits, since their units differ."""
    hidden = len(coefficients) - MOST_COEFFICIENTS
    more = f".coefficients() has {hidden:,} more." if hidden > 0 else ""
    return coefficients.head(MOST_COEFFICIENTS).map(markup.number), more
