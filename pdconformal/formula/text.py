"""Notice text that was not meant as categories: numbers, dates, ids, variant spellings."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress

import numpy as np

from pdconformal.errors import ConformalError, listing, warn

_DIGITS = r"(\d[\d,.'’\s]*|[.,]\d+)([eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+−(']?\s*[$€£¥]?\s*[-+−]?{_DIGITS}\s*[-%$€£¥)]?")
_WITH_UNIT = re.compile(rf"[-+−]?{_DIGITS}\s*[^\d\s]{{1,6}}|[A-Z]{{3}} {_DIGITS}")
_PLAIN = re.compile(r"[-+.0-9eE]*[0-9.]")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d{4}[-/](0[1-9]|1[0-2])"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} (\d\d?,? )?\d{{4}})([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_BLANK = re.compile(r"\W*|#.*|n\.?/?a\.?|n\.?d\.?|nan|null|missing|unknown", re.IGNORECASE)
_FEW = 10  # so many distinct values are plausible as categories, whatever they look like
_SAMPLE = 2_000  # distinct values looked at


def _matching(pattern: re.Pattern[str], values: Sequence[Hashable]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(str(v).strip())) for v in values], dtype=bool)


def disguise(label: Hashable, levels: Sequence[Hashable], codes: np.ndarray) -> str | None:
    """If the values are numbers or dates kept as text, say so, with the conversion."""
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    if len(levels) > _SAMPLE:  # both ends of the sorted levels, where the strays are
        ends = np.r_[: _SAMPLE // 2, len(levels) - _SAMPLE // 2 : len(levels)]
        levels, counts = [levels[i] for i in ends], counts[ends]
    blank, dates = _matching(_BLANK, levels), _matching(_DATE, levels)
    numbers = _matching(_NUMBER, levels) & ~dates
    many = min(_FEW, counts.sum() / 2)
    with_unit = _matching(_WITH_UNIT, levels) & ~dates & ~numbers
    units = {re.sub(r"[-+−\d\s.,]", "", str(level)) for level in compress(levels, with_unit)}
    if len(levels) > _FEW and len(units) == 1:
        numbers |= with_unit
    source = f"df[{label!r}]"
    for kind, like in ("dates", dates), ("numbers", numbers):
        alike = list(compress(levels, like))
        strays = list(compress(levels, ~like))
        # Most of the rows, or most of the values: a "<5" can fill half a column of measurements.
        mostly = len(alike) > many and any(
            weights[like].sum() >= 0.7 * weights[~blank].sum() for weights in (counts, counts > 0)
        )
        if not alike or not (mostly or (like | blank).all()):
            continue
        alike.sort(key=lambda level: bool(_PLAIN.fullmatch(str(level))))  # the odd ones first
        found = f"Column {label!r} holds {kind} as text ({listing(alike, 3)})"
        if any(str(stray).strip() == str(label) for stray in strays):
            return f"{found}, and its own header is repeated among the rows. Drop those rows."
        found += f", along with {listing(strays, 3)}." if strays else "."
        coerce = ', errors="coerce"' if strays else ""
        if kind == "dates":
            return f"{found} Convert it with pd.to_datetime({source}, format=...{coerce})."
        return f"{found} {_conversion(source, [str(v).strip() for v in alike], coerce)}"
    return None


def _conversion(source: str, values: list[str], coerce: str) -> str:
    if any(re.search(r"[−(]|-$", value) for value in values):
        return "Rewrite its negative numbers with a plain - in front, then use pd.to_numeric."
    if any(re.search(r"\.\d{3},", value) for value in values):
        return 'Read the file with decimal="," and thousands=".".'
    commas = [value for value in values if "," in value]
    if any(not re.search(r",\d{3}(?!\d)", value) for value in commas):
        return (
            'They have decimal commas: read the file with decimal=",", or convert with '
            f'pd.to_numeric({source}.str.replace(",", "."){coerce}).'
        )
    if not all(map(_PLAIN.fullmatch, values)):
        source += r'.str.replace(r"[^-.\d]", "", regex=True)'
    doubt = ' If the commas are decimal marks, read the file with decimal=",".' if commas else ""
    return f"Convert it with pd.to_numeric({source}{coerce}).{doubt}"


def check_disguise(
    label: Hashable, levels: Sequence[Hashable], codes: np.ndarray, by_dot: bool
) -> None:
    """Refuse text that would get one coefficient for each number or date."""
    if cause := disguise(label, levels, codes):
        name = quoted(label)
        drop = f', and to leave it out, ". - {name}"' if by_dot else ""
        raise ConformalError(f"{cause} If they are categories, write factor({name}){drop}.")


def check_identifier(
    label: Hashable, levels: Sequence[Hashable], codes: np.ndarray, by_dot: bool
) -> None:
    """Refuse a column that names rows. One that `.` brought in gets less benefit of the doubt."""
    rows, distinct = len(codes), np.count_nonzero(np.bincount(codes))
    unique = distinct == rows > (2 if by_dot else _FEW)
    if unique or (by_dot and distinct > max(_FEW, rows / 2)):
        name = quoted(label)
        fix = f'Leave it out with ". - {name}"' if by_dot else "Leave it out"
        raise ConformalError(
            f"Column {label!r} has {distinct:,} different values in {rows:,} rows "
            f"({listing(levels[:3])}, ...), like an id, and each would get a coefficient. {fix}, "
            f"or insist with factor({name})."
        )


def warn_of_variants(name: str, levels: Sequence[Hashable]) -> None:
    """Warn of levels that differ only by case or outer spaces."""
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[level.strip().casefold()].append(level)
    if variants := [level for same in spellings.values() if len(same) > 1 for level in same]:
        warn(
            f"{name} has levels that differ only by case or spaces, and they count as different: "
            f"{listing(variants)}. To merge them, use .str.strip().str.lower() on the column."
        )


def quoted(label: Hashable) -> str:
    """A label as it is written in a formula."""
    name = str(label)
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"
