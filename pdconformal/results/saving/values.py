"""Python values as JSON, with arrays and pickles as members of the archive.

JSON's own values stand for themselves. Anything else is {"type": ..., ...}, where the type's name
and parts belong to the format: they may be added to, and never changed.
"""

from __future__ import annotations

import datetime as dt
import importlib
import io
import math
import types
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.fitting.given import GivenPredictions, GivenQuantiles, GivenScale
from pdconformal.methods import METHODS
from pdconformal.results.saving import constructors, pickles, tables
from pdconformal.results.saving.archive import Members
from pdconformal.results.saving.tables import Parts
from pdconformal.scores import SCORES


class Codec(NamedTuple):
    kind: Any  # the classes that it is for
    parts: Callable[[Any], Parts | None]  # None if it cannot take this value apart
    whole: Callable[[Parts], Any]


def _items(kind: Any) -> Codec:
    return Codec(
        kind,
        lambda value: {"items": list(value)} if type(value) is kind else None,
        lambda parts: kind(parts["items"]),
    )


def _text(kind: type, text: Callable[[Any], str], parse: Callable[[str], Any]) -> Codec:
    return Codec(kind, lambda value: {"text": text(value)}, lambda parts: parse(parts["text"]))


def _fields(kind: type, *names: str) -> Codec:
    return Codec(
        kind,
        lambda value: {name: getattr(value, name) for name in names},
        lambda parts: kind(*(parts[name] for name in names)),
    )


def _settings(known: Mapping[str, Any]) -> Codec:
    return Codec(
        object,
        lambda value: constructors.settings_parts(value, known),
        lambda parts: type(known[parts.pop("name")])(**parts),
    )


def _timestamp(parts: Parts) -> pd.Timestamp:
    stamp = pd.Timestamp(parts["utc"])
    return stamp.tz_localize("UTC").tz_convert(parts["zone"]) if parts["zone"] else stamp


def _datetime_parts(value: dt.datetime) -> Parts:
    return {"utc": pd.Timestamp(value).to_datetime64(), "zone": value.tzinfo}


def _scalar_parts(value: np.generic) -> Parts:
    stored = value.view("int64") if value.dtype.kind in "mM" else value
    return {"dtype": value.dtype.str[1:], "value": stored.item()}


def _objects_parts(value: np.ndarray) -> Parts | None:
    if type(value) is not np.ndarray or value.dtype != object:
        return None
    return {**tables.objects_parts(value.ravel()), "shape": list(value.shape)}


#: A subclass comes before its base.
CODECS = {
    "NA": Codec(type(pd.NA), lambda _: {}, lambda _: pd.NA),
    "NaT": Codec(type(pd.NaT), lambda _: {}, lambda _: pd.NaT),
    "scalar": Codec(
        (np.bool_, np.integer, np.float16, np.float32, np.float64, np.str_, np.datetime64),
        _scalar_parts,
        lambda parts: np.array(parts["value"], dtype=parts["dtype"])[()],
    ),
    "float": _text(float, lambda value: repr(float(value)), float),  # infinite, or NaN
    "decimal": _text(Decimal, str, Decimal),
    "tuple": _items(tuple),
    "set": _items(set),
    "frozenset": _items(frozenset),
    "dict": Codec(
        dict,
        lambda value: {"items": [*map(list, value.items())]} if type(value) is dict else None,
        lambda parts: dict(parts["items"]),
    ),
    "range": _fields(range, "start", "stop", "step"),
    "slice": _fields(slice, "start", "stop", "step"),
    "timestamp": Codec(pd.Timestamp, _datetime_parts, _timestamp),
    "datetime": Codec(dt.datetime, _datetime_parts, lambda p: _timestamp(p).to_pydatetime()),
    "date": _text(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _text(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "duration": Codec(
        pd.Timedelta, lambda v: {"value": v.to_timedelta64()}, lambda p: pd.Timedelta(p["value"])
    ),
    "timedelta": _fields(dt.timedelta, "days", "seconds", "microseconds"),
    "period": Codec(
        pd.Period, lambda v: {"ordinal": v.ordinal, "freq": v.freqstr}, lambda p: pd.Period(**p)
    ),
    "interval": _fields(pd.Interval, "left", "right", "closed"),
    "zone": Codec(dt.tzinfo, tables.zone_parts, tables.zone),
    "objects": Codec(
        np.ndarray,
        _objects_parts,
        lambda parts: tables.objects(parts).reshape(parts["shape"]),
    ),
    "column": Codec(
        pd.api.extensions.ExtensionArray,
        lambda value: tables.column_parts(pd.Series(value)),
        lambda parts: tables.column(parts).array,
    ),
    "index": Codec(pd.Index, tables.index_parts, tables.index),
    "series": Codec(pd.Series, tables.series_parts, tables.series),
    "frame": Codec(pd.DataFrame, tables.frame_parts, tables.frame),
    "module": _text(types.ModuleType, lambda module: module.__name__, importlib.import_module),
    "method": _settings(METHODS),
    "score": _settings(SCORES),
    "given": _settings(  # what `calibrate` makes of its columns
        {"pred": GivenPredictions(()), "scale": GivenScale(), "quantiles": GivenQuantiles()}
    ),
    "statsmodels": Codec(object, constructors.statsmodels_parts, constructors.statsmodels),
    "import": Codec(object, constructors.import_parts, constructors.imported),
    "estimator": Codec(object, constructors.estimator_parts, constructors.estimator),
}


class ValueEncoder:
    """Gathers the members that its values refer to."""

    def __init__(self) -> None:
        self.members: Members = {}
        self.labels_seen: set[Any] = set()  # of every frame that it has stored, in any form

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if kind is dict and all(type(key) is str and key != "type" for key in value):
            return self.encode_each(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return {"type": "array", "member": self._add("npy", buffer)}
        if isinstance(value, pd.DataFrame):
            self.labels_seen.update(value.columns)
        for name, codec in CODECS.items():
            parts = codec.parts(value) if isinstance(value, codec.kind) else None
            if parts is not None:
                return {"type": name, **self.encode_each(parts)}
        buffer = io.BytesIO()
        pickler = pickles.Pickler(buffer)
        pickler.dump(value)
        self.labels_seen |= pickler.labels_seen
        return {"type": "pickle", "member": self._add("pickle", buffer), "python": pickler.python}

    def encode_each(self, named: Parts) -> Parts:
        return {name: self.encode(value) for name, value in named.items()}

    def _add(self, suffix: str, content: io.BytesIO) -> str:
        name = f"{len(self.members)}.{suffix}"
        self.members[name] = content.getvalue()
        return name


def decode(stored: Any, members: Members) -> Any:
    if isinstance(stored, list):
        return [decode(item, members) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "type" not in stored:
        return {name: decode(part, members) for name, part in stored.items()}
    if stored["type"] == "array":
        return np.load(io.BytesIO(members[stored["member"]]), allow_pickle=False)
    if stored["type"] == "pickle":
        return pickles.loads(members[stored["member"]], stored["python"])
    parts = {name: decode(part, members) for name, part in stored.items() if name != "type"}
    return CODECS[stored["type"]].whole(parts)
