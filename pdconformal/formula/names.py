"""Find a column by name, or say why it is not there."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from pdconformal.errors import ConformalError, listing, suggestion
from pdconformal.formula.capture import freeze


class Scope:
    """The names that a formula can use: a frame's columns and the caller's variables."""

    def __init__(self, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
        self.frame = frame
        self.namespace = namespace
        self.captured: dict[str, Any] = {}
        labels = frame.columns.tolist()
        # A formula is text, so `1` finds the label 1, and either mu finds a micro sign.
        self.labels: dict[str, Hashable] = {
            **{_plain(str(label)): label for label in labels},
            **{str(label): label for label in labels},
            **{label: label for label in labels if isinstance(label, str)},
        }

    def has(self, name: str) -> bool:
        return name in self.labels or _plain(name) in self.labels

    def label(self, name: str) -> Hashable:
        if not self.has(name):
            raise missing(self.frame, name, "The formula")
        return self.labels[name if name in self.labels else _plain(name)]

    def capture(self, name: str) -> Any:
        if name not in self.captured:
            self.captured[name] = freeze(name, self.namespace)
        return self.captured[name]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name)


def column(frame: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    """The one column with this label. `role` says who asks, for the message."""
    if not isinstance(name, Hashable):
        raise ConformalError(f"{role} takes a column's name, not a {type(name).__name__}.")
    if name not in frame.columns:
        raise missing(frame, name, role)
    found = frame[name]
    if isinstance(found, pd.Series):
        return found
    if isinstance(frame.columns, pd.MultiIndex):
        raise missing(frame, name, role)
    raise ConformalError(
        f"{role} uses {name!r}, and {found.shape[1]} columns have that label. Rename them, or "
        "keep the first with df.loc[:, ~df.columns.duplicated()]."
    )


def missing(frame: pd.DataFrame, name: Hashable, role: str) -> ConformalError:
    """The error for a name that is not a column."""
    cause = _cause(frame, str(name)) or suggestion(name, frame.columns)
    return ConformalError(f"{role} uses {name!r}, which is not a column of the frame. {cause}")


def _cause(frame: pd.DataFrame, name: str) -> str | None:
    """Recognise the frames that come of reading a file with the wrong options."""
    if frame.columns.empty:
        return "The frame has no columns."
    if isinstance(frame.columns, pd.MultiIndex):
        return (
            "Its columns have several levels: flatten them with "
            'df.columns = ["_".join(map(str, c)) for c in df.columns].'
        )
    headers = [str(label) for label in frame.columns]
    if padded := [header for header in headers if _bare(header) == name]:
        return (
            f"The label {listing(padded)} has spaces or quotes around it: remove them with "
            "df.columns = df.columns.str.strip(), or read the file with skipinitialspace=True."
        )
    if name in map(str, frame.index.names):
        return "It is in the index: use df.reset_index()."
    for header in headers:
        if options := _separator(header, name, spaces=len(headers) == 1):
            return (
                f"It is part of the label {header[:60]!r}, so the file was read with the wrong "
                f"separator: use pd.read_csv(..., {options})."
            )
    # A header read as data turns every column to text. With a one-cell title on top, pandas
    # also takes all but the last field for an index.
    unnamed = any(header.startswith("Unnamed: 1") for header in headers)
    titled = unnamed or not any(dtype.kind in "biufmM" for dtype in frame.dtypes)
    for position, row in enumerate(frame.head(10).itertuples(name=None)):
        cells = [*(row[0] if isinstance(row[0], tuple) else row[:1]), *row[1:]]
        for cell in (cell for cell in cells if isinstance(cell, str)):
            options = _separator(cell, name, spaces=False)
            if titled and (options or _bare(cell) == name):
                return (
                    f"It appears in row {position} of the data, so the file has lines above its "
                    f"header: use pd.read_csv(..., header={position + 1}"
                    f"{', ' + options if options else ''})."
                )
            if cell == name:
                return f"If you mean the value, put it in quotes: {name!r}."
    if re.search("[“”‘’−–∼˜]", name):
        return "Pasted text can hold typographic quotes and dashes: type plain ones in their place."
    return None


def _bare(text: str) -> str:
    return text.strip().strip("\ufeff\u200b\"'").strip()


def _separator(line: str, name: str, spaces: bool) -> str | None:
    """The options of `read_csv` that would have made `name` a field of this line."""
    options = {
        ";": 'sep=";"',
        "\t": r'sep="\t"',
        r"\|": 'sep="|"',
        ",": 'sep=","',
        **({" +": r'sep=r"\s+"'} if spaces else {}),
    }
    for pattern, option in options.items():
        fields = re.split(pattern, line)
        if len(fields) > 1 and name in map(_bare, fields):
            return option + (', and decimal="," if it has decimal commas' * (pattern == ";"))
    return None
