"""Advice on turning text into numbers or dates. Code is offered only where it is right."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Sequence

import pandas as pd

from pdconformal.errors import listing

_PARTS = re.compile(
    r"'?[-+−]?(?P<before>[^-+−\d.,(<>≤≥]*)[-+−]?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?\.?)(?:[eE][-+]?\d+)?"
    r"(?P<after>(?:[^-+\d).,][^-+\d),]*(?:(?<=m)[23])?)?)"
)
_DECIMAL_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([,'’\s]\d\d\d?)*[,'’\s]\d{3})(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"(\d*|[1-9]\d{0,2}([.'’\s]\d{3})+)(,\d+)?")
_CLOCK = re.compile(r"\d+(:[0-5]\d){1,2}(\.\d+)?")
_CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥₹]|[A-Z]{3}")
_MULTIPLIERS = {"k": "e3", "K": "e3", "m": "e6", "M": "e6", "B": "e9", "bn": "e9"}
#: Orders of a date's parts, in strftime's letters.
_DATE_ORDERS = "Ymd dmY mdY dmy mdy dbY dBY dby bdY BdY Ym mY bY BY by Yb yb"
_BY_HAND = "Rewrite each value as one plain number, all in the same unit."


def conversion_advice(
    label: Hashable, numbers: Sequence[Hashable], others: Sequence[Hashable]
) -> str:
    """How to convert a column, given its values that look like numbers and those that do not."""
    values = [str(value).strip() for value in numbers]
    # "<5" must not become a missing value, as "?" and a spreadsheet's "#DIV/0!" may.
    if any(re.search(r"\d", str(other).replace("#DIV/0!", "")) for other in others):
        return _BY_HAND
    if any(re.search(r"^\(|\d\s*-$", value) for value in values):
        return "Rewrite its negative numbers with a plain - in front, then use pd.to_numeric."
    all_text = all(isinstance(value, str) for value in numbers)
    source = f"df[{label!r}]" + ("" if all_text else ".astype(str)")

    if all(map(_CLOCK.fullmatch, values)) and len({value.count(":") for value in values}) == 1:
        weights = [3600, 60, 1][-1 - values[0].count(":") :]
        code = f'{source}.str.split(":", expand=True).astype(float).dot({weights})'
        return _BY_HAND if others else f"Convert it, to its smallest unit, with {code}."

    parts = [match for value in values if (match := _PARTS.fullmatch(value))]
    units = _unit_replacements(parts) if len(parts) == len(values) else None
    if units is None:
        return _BY_HAND
    digits = [part["digits"] for part in parts]
    point, comma = (all(map(style.fullmatch, digits)) for style in (_DECIMAL_POINT, _DECIMAL_COMMA))
    if not (point or comma) or re.search(r"(?![0-9])\d", "".join(digits)):  # pandas reads 0-9 only
        return _BY_HAND
    with_point = [part[0] for part in parts if "." in part["digits"]]
    if point and comma and with_point and units:
        return (
            f"The point in {listing(with_point[:1])} could be a decimal mark or could separate "
            f"thousands. {_BY_HAND}"
        )

    marks = {",": ""} if point else {".": "", ",": "."}
    marks |= dict.fromkeys(sorted(set(re.findall(r"['’\s]", "".join(values)))), "") | {"−": "-"}
    steps = units | {old: new for old, new in marks.items() if any(old in v for v in values)}
    for old, new in steps.items():
        source += f".str.replace({json.dumps(old, ensure_ascii=not old.isprintable())}, "
        source += f'"{new}")'
    code = f"pd.to_numeric({source}" + (', errors="coerce")' if others or not all_text else ")")
    if point and comma and "," in steps:
        return (
            f"If the commas separate thousands, convert it with {code}. If they are decimal "
            "marks, replace them with points instead."
        )
    if point or "," not in steps:
        return f"Convert it with {code}."
    options = 'decimal=","' + (' and thousands="."' if "." in steps else "")
    reread = "" if others or steps.keys() - {".", ","} else f"read the file with {options}, or "
    return f"They have decimal commas: {reread}convert it with {code}."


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


def _unit_replacements(parts: list[re.Match[str]]) -> dict[str, str] | None:
    """What to put for each unit or symbol, or None if dropping them would mix two scales."""
    before, after = ({part[side].strip() for part in parts} for side in ("before", "after"))
    symbols = (before | after) - {""}
    currencies = set(filter(_CURRENCY.fullmatch, symbols))
    suffixes = symbols - currencies
    if len(currencies) > 1 or before - currencies - {""}:
        return None
    dropped = dict.fromkeys(currencies, "")
    if suffixes and suffixes <= _MULTIPLIERS.keys() and (currencies or "k" in suffixes):
        return dropped | {suffix: _MULTIPLIERS[suffix] for suffix in sorted(suffixes)}
    # Without a currency, M could be millions or moles. Beside one, any word could be a multiplier.
    if suffixes and (len(after) > 1 or currencies or suffixes & (_MULTIPLIERS.keys() - {"m"})):
        return None
    return dropped | dict.fromkeys(suffixes, "")
