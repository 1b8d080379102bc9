"""Recognise a frame that came from a file read with the wrong options, and say which mend it."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing
from pdconformal.formula.text import case_folded

_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|all")
_ID_LABEL = re.compile(r"(?i:(.*[\W_])?(id|no|nr)|obs|row|Unnamed: 0)|.*[a-z]I[Dd]")

_SEPARATORS = {
    ";": 'sep=";", and decimal="," if it has decimal commas',
    "\t": r'sep="\t"',
    "|": 'sep="|"',
    ",": 'sep=","',
    " ": r'sep=r"\s+"',
}


def blank_columns(frame: pd.DataFrame) -> list[Hashable]:
    """The columns with no header and no values, which a comma at the end of every line leaves."""
    return [
        k for k, values in frame.items() if str(k).startswith("Unnamed: ") and values.isna().all()
    ]


def is_shifted(frame: pd.DataFrame) -> bool:
    """Whether a frame was read from a file whose rows, but not its header, end in a separator.

    pandas then takes the first field for an unnamed index, moves the others one column to the
    left, and leaves the last column empty.
    """
    index = frame.index
    if frame.empty or frame.shape[1] <= index.nlevels or any(n is not None for n in index.names):
        return False
    corner = frame.iat[0, frame.shape[1] - 1]  # which nearly always settles it at once
    if not (isinstance(corner, float | str) and (corner == " " or pd.isna(corner))):
        return False
    last = frame.iloc[:, -index.nlevels :]
    empty = all(_is_empty(values) for _, values in last.items())
    return empty and not blank_columns(last) and index_holds_data(frame)


def _is_empty(values: pd.Series) -> bool:
    if pd.api.types.is_string_dtype(values.dtype):
        return values.isin([" "]).all()
    return values.dtype == np.float64 and values.isna().all()


def shifted_error(frame: pd.DataFrame) -> ConformalError:
    return ConformalError(
        f"The last column, {frame.columns[-1]!r}, is empty, and the index holds what look like "
        f"values of {frame.columns[0]!r} ({listing(frame.index[:3])}). pandas shifts every column "
        "like this when a file's rows end in a comma and its header does not: read it with "
        "pd.read_csv(..., index_col=False). If the frame is right as it is, drop the empty "
        'column, or name the index with df.rename_axis("row").'
    )


def index_holds_data(frame: pd.DataFrame) -> bool:
    """Whether the index looks like a file's first field, and not like labels of rows."""
    index, first = frame.index, frame.iloc[:, 0]
    if index.dtype.kind in "fb" or index.nlevels > 1:
        return True
    if index.dtype.kind not in "iu":
        return index.inferred_type == "string" and index.nunique() > 1
    if not (isinstance(index, pd.RangeIndex) or index.nunique() == 1 or could_number_rows(index)):
        return True
    # Ids look just like row numbers, so the sign is a column of ids that holds something else.
    fractions = first.dtype == "float64" and (first.dropna().round() != first.dropna()).any()
    counts_from_one = index.equals(pd.RangeIndex(1, len(index) + 1))
    misplaced = fractions or (counts_from_one and not first.is_unique)
    return bool(misplaced and _ID_LABEL.fullmatch(str(frame.columns[0])))


def check_total_row(frame: pd.DataFrame) -> None:
    """Refuse a spreadsheet's last row of totals, which would be fitted as an observation."""
    if len(frame) < 4:
        return
    cells = [frame.index[-1], *frame.iloc[-1].tolist()]
    words = [
        cell for cell in cells if isinstance(cell, str) and _TOTAL.fullmatch(case_folded(cell))
    ]
    if not words:
        return
    for label, values in frame.select_dtypes("number", exclude="timedelta").items():
        total, rest = values.iloc[-1], values.iloc[:-1].sum()
        if pd.notna(total) and total != 0 and np.isclose(float(total), float(rest), rtol=1e-3):
            raise ConformalError(
                f"The last row has the sum of column {label!r}, along with {words[0]!r}, so it is "
                "a row of totals. Drop it with df.iloc[:-1]."
            )


def why_column_is_missing(frame: pd.DataFrame, name: str) -> str | None:
    """The likely cause, if the frame shows one."""
    if frame.columns.empty:
        return "The frame has no columns."
    if isinstance(frame.columns, pd.MultiIndex):
        return (
            "Its columns have several levels: flatten them with "
            'df.columns = ["_".join(map(str, c)) for c in df.columns].'
        )
    headers = [str(label) for label in frame.columns]
    padded = [header for header in headers if _unquoted(header) == name]
    if padded:
        return (
            f"The label {listing(padded)} has spaces or quotes around it: remove them with "
            "df.columns = df.columns.str.strip(), or read the file with skipinitialspace=True."
        )
    if name in map(str, frame.index.names):
        return "It is in the index: use df.reset_index()."
    for header in headers:
        options = _separator_option(header, name, spaces=len(headers) == 1)
        if options:
            return (
                f"It is part of the label {header[:60]!r}, so the file was read with the wrong "
                f"separator: use pd.read_csv(..., {options})."
            )
    # A header read as data turns every column to text. With a one-cell title on top, pandas
    # also takes all but the last field for an index.
    unnamed = any(header.startswith("Unnamed: 1") for header in headers)
    has_title = unnamed or not any(dtype.kind in "biufmM" for dtype in frame.dtypes)
    for position, row in enumerate(frame.head(10).itertuples(name=None)):
        cells = [*(row[0] if isinstance(row[0], tuple) else row[:1]), *row[1:]]
        for cell in (cell for cell in cells if isinstance(cell, str)):
            options = _separator_option(cell, name)
            if has_title and (options or _unquoted(cell) == name):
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


def _unquoted(text: str) -> str:
    return text.strip().strip("\ufeff\u200b\"'").strip()


def _separator_option(line: str, name: str, spaces: bool = False) -> str | None:
    """The options of `read_csv` that would have made `name` a field of this line."""
    for separator, option in _SEPARATORS.items():
        has_field = separator in line and name in map(_unquoted, line.split(separator))
        if has_field and (spaces or separator != " "):
            return option
    return None


# Recognise the row numbers that saving a frame, or resetting its index, turns into a column.


# Labels that only software writes: pandas, Arrow, polars, R's readers and the Rdatasets files.
_GENERATED = re.compile(
    r"(Unnamed[:.][ .]0|level_0|__index_level_0__|row[._]?names?|row_nr|\.\.\.\d)(\.\d+|_[xy])*|",
    re.IGNORECASE,
)
_FROM_READ_CSV = re.compile(r"X(\.\d+)?")  # R's name for a column with no header


def row_number_columns(frame: pd.DataFrame) -> list[Hashable]:
    """The columns whose label and values both show that they only number the rows."""
    found: list[Hashable] = []
    for position, label in enumerate(frame.columns):
        name = str(label)
        generated = _GENERATED.fullmatch(name)
        # R puts X first. Anywhere else, or beside the response alone, it is a predictor.
        from_r = _FROM_READ_CSV.fullmatch(name) and position == len(found) < frame.shape[1] - 2
        if not (generated or from_r or name == "index"):
            continue
        values = _whole_numbers(frame.iloc[:, position])
        if values is None or (values[0] >= 1800 and values[-1] <= 2100):  # years
            continue
        if _could_be_positions(values) if generated else _must_be_positions(values, name):
            found.append(label)
    return found


def could_number_rows(index: pd.Index) -> bool:
    """Whether selecting, shuffling or stacking the rows of frames could have left this index."""
    values = _whole_numbers(index)
    if values is None:
        return False
    stacked = ((np.diff(index) == 1) | (index[1:] == 0)).all()
    gaps = np.diff(values)
    selected = gaps.all() and (len(values) < 20 or gaps.mean() < 50)
    few_ties = np.count_nonzero(gaps) >= len(gaps) / 2
    resampled = _starts_near_zero(values) if few_ties else values[0] <= 2
    return stacked or selected or (resampled and _could_be_positions(values))


def _whole_numbers(values: pd.Series | pd.Index) -> np.ndarray | None:
    """The values, sorted, if they are all among 0, 1, 2, ..."""
    if values.dtype.kind not in "iuf":
        return None
    found = np.sort(values.dropna().to_numpy(dtype=np.float64))
    whole = len(found) and found[0] >= 0 and found[-1] < 2**53 and not (found % 1).any()
    return found.astype(np.int64) if whole else None


def _starts_near_zero(values: np.ndarray) -> bool:
    """Whether the sorted values start within ten average gaps of 0, as a sample of rows does."""
    return values[0] <= 10 * np.ptp(values) / len(pd.unique(values))


def _could_be_positions(values: np.ndarray) -> bool:
    """Row numbers seldom repeat, unless several frames were stacked."""
    distinct = len(pd.unique(values))
    return distinct >= len(values) / 2 or (distinct > 10 and _starts_near_zero(values))


def _must_be_positions(values: np.ndarray, name: str) -> bool:
    """The stricter test for `index` and `X`, which are also names that people give to data."""
    gaps = np.diff(values)
    if not gaps.all() or np.gcd.reduce(gaps) != 1:  # ties, or a design such as 10, 20, 30
        return False
    # Among so many values in so small a range, measurements would have had some ties.
    ties_expected = len(values) ** 2 > 6 * np.ptp(values)
    return gaps.mean() <= 2 or (_starts_near_zero(values) and (ties_expected or name == "index"))
