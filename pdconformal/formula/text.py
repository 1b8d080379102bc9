"""Notice text that was not meant as categories: numbers, dates, ids, variant spellings."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing, warn

_DIGITS = r"(?:\d(?:[\d,.'’\s]*\d)?\.?|[.,]\d+)(?:[eE][-+]?\d+)?"
_MONEY = r"(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} |(?:Rs|Rp|kr|Fr)\.? ?)"
_NUMBER = re.compile(rf"[-+−('~≈]?\s*[$€£¥₹]?\s*[-+−]?{_DIGITS}\s*[-%$€£¥₹)]?")
_PLAIN = re.compile(r"[-+.0-9eE]*[0-9.]")
_WORD = r"(?:[^\W\d_]|[°%$€£¥₹/'\"’”′″])+(?:\^?[23]|\.)?"
_WITH_UNIT = re.compile(
    rf"[-+−~]?(?P<money>{_MONEY})?\s*(?P<digits>{_DIGITS})(?P<unit>\s*{_WORD}(?: {_WORD})?)?"
)
_COMMON_UNIT = re.compile(
    r"[kKmMBglLshdwyt]|(?i:bn|[kmµ]g|lbs?|oz|[ckm]m|mi|ft|in|ml|ms|sec|min|hrs?|[kmgt]b|°[cf])"
)
_SEVERAL_PARTS = re.compile(
    r"[-+]?(\d+ days? )?\d+(:[0-5]\d){1,2}([.,]\d+)?( ?[a-z]{1,3})?"  # 58:24, 1:02:33, 9:15 pm
    r"|\d+ ?['’′] ?[\d.]+ ?(\"|''|”|″)?"  # 5'11"
    r"|([\d.]+ ?(ft|in|st|lb|oz|[dhmsy]|hr|min|sec|(hour|minute|day|month|year))s?,? ?){2,3}"
    r"|(\d+ )?\d\d? ?/ ?\d{1,3}"  # 3/4, 1 1/2
    r"|[\d.]+ ?(±|\+/-) ?[\d.]+",
    re.IGNORECASE,
)
_RANGE = re.compile(
    rf"{_MONEY}?(\d[\d,]*(?:\.\d+)?)[kK%]? ?(?:[-–]|to) ?{_MONEY}?(\d[\d,]*(?:\.\d+)?) ?({_WORD})?"
)
_PAIR = re.compile(r"\d{3} ?/ ?\d{2,3}")  # a few are sizes of tyre, many are blood pressures
_RANK_OR_HOUR = re.compile(
    r"\d+(st|nd|rd|th)\b.*|\d\d?(:[03]0(:00)?( ?[ap]m)?| ?[ap]m)", re.IGNORECASE
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d{4}[-/](0[1-9]|1[0-2])"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} (\d\d?,? )?\d{{4}}|\d{{4}}[- ]{_MONTH})"
    r"([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
#: Orders of a date's parts, in strftime's letters.
_DATE_ORDERS = "Ymd dmY mdY dmy mdy dbY dBY dby bdY BdY Ym mY bY BY by Yb yb"
_BLANK = re.compile(r"\W*|#.*|n\.?/?a\.?|n\.?d\.?|nan|null|missing|unknown", re.IGNORECASE)
FEW = 10  # so many distinct values are plausible as categories, whatever they look like
_MOST_BANDS = 30  # ranges that do not overlap, such as age groups, are categories up to this many
_SAMPLE = 2_000  # distinct values that are looked at
_LONGEST = 60  # characters that are looked at, which bounds the time that a pattern can take


def _matching(pattern: re.Pattern[str], texts: list[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(text)) for text in texts], dtype=bool)


def _have_units(texts: list[str]) -> np.ndarray:
    """Which are like "3504 m2" or "$1.2M", as opposed to codes like "4B" or "2 Fair"."""
    matches = [_WITH_UNIT.fullmatch(text) for text in texts]
    units = [match["unit"].strip() for match in matches if match and match["unit"]]
    distinct = len(set(units))

    def is_measurement(match: re.Match[str]) -> bool:
        unit = match["unit"] or ""
        if distinct == 1 or match["money"] or _COMMON_UNIT.fullmatch(unit.strip()):
            return True
        few_units = distinct <= min(5, len(units) / 5)
        return few_units and (unit[:1].isspace() or not match["digits"].isdigit())

    return np.array([bool(match and is_measurement(match)) for match in matches], dtype=bool)


def _are_ranges(texts: list[str]) -> np.ndarray:
    """Which are like "10-20", unless together they are a set of bands."""
    matches = filter(None, map(_RANGE.fullmatch, texts))
    ends = {
        match[0]: (float(match[1].replace(",", "")), float(match[2].replace(",", "")))
        for match in matches
    }
    # In a code such as 702-90560, the two numbers are seldom of the same size.
    ranges = {text: (low, high) for text, (low, high) in ends.items() if low < high < 9 * low + 101}
    overlaps = sum(second[0] < first[1] for first, second in pairwise(sorted(ranges.values())))
    are_bands = len(ranges) <= _MOST_BANDS and overlaps <= len(ranges) / 2
    return np.array([text in ranges and not are_bands for text in texts], dtype=bool)


def _recognise(levels: Sequence[Hashable], counts: np.ndarray) -> tuple[str, np.ndarray] | None:
    """Whether the levels are mostly "dates" or "numbers", and which of them are."""
    texts = [str(level).strip()[:_LONGEST] for level in levels]
    blank, dates = _matching(_BLANK, texts), _matching(_DATE, texts)
    numbers = _matching(_NUMBER, texts) & ~dates
    measured = _have_units(texts) | _are_ranges(texts) | _matching(_SEVERAL_PARTS, texts)
    pairs = _matching(_PAIR, texts)
    if pairs.sum() > _MOST_BANDS:
        measured |= pairs
    # A few doses are categories, and so are ranks and the hours of a timetable.
    evidence = (numbers | measured) & ~_matching(_RANK_OR_HOUR, texts)
    if evidence.sum() > np.clip(0.75 * counts.sum(), 1, FEW):
        numbers |= measured & ~dates
    for kind, matches in ("dates", dates), ("numbers", numbers):
        # Most of the rows, or most of the values: a "<5" can fill half a column of measurements.
        mostly = matches.sum() > min(FEW, counts.sum() / 2) and any(
            weights[matches].sum() >= 0.7 * weights[~blank].sum()
            for weights in (counts, counts > 0)
        )
        if matches.any() and (mostly or (matches | blank).all()):
            return kind, matches
    return None


def numbers_as_text_message(label: Hashable, values: pd.Categorical) -> str | None:
    """If the values are numbers or dates kept as text, say so, and how to convert them."""
    counts = values.value_counts(dropna=True)
    counts = counts.iloc[:: max(1, len(counts) // _SAMPLE)]
    levels = counts.index.tolist()
    recognised = _recognise(levels, counts.to_numpy())
    if not recognised:
        return None
    kind, matches = recognised
    alike, others = list(compress(levels, matches)), list(compress(levels, ~matches))
    alike.sort(key=lambda level: bool(_PLAIN.fullmatch(str(level))))  # the odd ones first
    found = f"Column {label!r} holds {kind} as text ({listing(alike, 3)})"
    if any(str(other).strip() == str(label) for other in others):
        return f"{found}, and its own header is repeated among the rows. Drop those rows."
    found += f", along with {listing(others, 3)}." if others else "."
    if kind == "dates":
        options = ', errors="coerce"' if others else ""
        return f"{found} {date_advice(f'df[{label!r}]', alike, options)}"
    return (
        f"{found} Make each value one plain number, all in the same unit, and then use "
        'pd.to_numeric. pd.read_csv takes decimal="," for decimal commas, thousands= for '
        "separators, and na_values= for marks of a missing value."
    )


def date_advice(source: str, dates: Sequence[Hashable], options: str = "") -> str:
    """How to convert the column `source`, with a format for each way to read all its `dates`."""
    texts = pd.Index(dates).astype(str)
    example = texts[-1]  # the first is often 01/01, which shows no order
    if texts.str.match(r"\d{4}-\d\d-\d\d").all():
        if texts.str.contains(r":\d\d[-+]\d\d").any():  # the offset may change with the clocks
            code = f"pd.to_datetime({source}, utc=True{options}).dt.tz_convert(zone)"
            return f"Convert it with {code}, where zone is the name of its time zone."
        return f"Convert it with pd.to_datetime({source}{options})."
    date, *clock = re.split(r"(?<=[ T])\d+:\d+", example, maxsplit=1)
    shape = re.sub(r"[\w{}%]+", "%{}", date)
    if clock:
        shape += "%H:%M:%S" if clock[0] else "%H:%M"
    sentences = []
    for order in _DATE_ORDERS.split():
        if len(order) != shape.count("%{}"):
            continue
        form = shape.format(*order)
        read = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        if read.notna().all() and not has_day_for_month(read.unique()):
            sentences.append(
                f"If {example!r} is {read[-1]:%d %B %Y}, convert it with "
                f"pd.to_datetime({source}, format={form!r}{options})."
            )
    by_hand = f"Convert it with pd.to_datetime({source}, format=...{options}), in its own format."
    return " ".join(sentences) or by_hand


def has_day_for_month(dates: pd.DatetimeIndex) -> bool:
    """Whether distinct dates crowd into a month, and would be one a month with the two swapped."""
    if dates.day.max() > 12 or dates.year.nunique() < 2:
        return False
    months, swapped = (12 * dates.year + part for part in (dates.month, dates.day))
    return bool(swapped.is_unique and months.nunique() <= len(dates) / 2)


def check_dates_as_text(values: pd.Series, option: str) -> None:
    """Refuse to make a group of each of many dates that are kept as text."""
    if values.dtype.kind != "O" or isinstance(values.dtype, pd.CategoricalDtype):
        return
    codes, levels = pd.factorize(values.astype(str).where(values.notna()))
    is_text = pd.api.types.infer_dtype(values) == "string"
    if is_text and len(levels) > _MOST_BANDS and spells_a_date(levels[0]):
        cause = numbers_as_text_message(values.name, pd.Categorical.from_codes(codes, levels))
        if cause:
            raise ConformalError(f"{cause} For a group for each, give {option} a category column.")


def spells_a_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.strip()[:_LONGEST]))


def case_folded(text: str) -> str:
    """Text without its differences of case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def warn_of_variants(name: str, levels: Sequence[Hashable]) -> None:
    """Warn of levels that differ only by case, spaces or a final full stop."""
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[" ".join(case_folded(level).rstrip(".").split())].append(level)
    variants = [level for same in spellings.values() if len(same) > 1 for level in same]
    if variants:
        warn(
            f"{name} has levels that differ only by case or spaces, or by a final full stop, and "
            f"they count as different: {listing(variants)}. To merge them, recode the column, as "
            'with .str.strip(" .").str.lower().'
        )


def quoted(label: Hashable) -> str:
    """A label as it is written in a formula."""
    name = str(label)
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"
