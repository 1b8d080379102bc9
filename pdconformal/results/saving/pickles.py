"""Pickles, for what has no plainer form: users' functions, fitted models, and the cache."""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import pandas as pd

from pdconformal.errors import ConformalError
from pdconformal.results.saving.tables import used_labels

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_PROTOCOL = 5


class Pickler(cloudpickle.Pickler):
    """It notes what a file must know about the value that it has pickled."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, _PROTOCOL)
        self.python: str | None = None  # the only one that can run it, if it holds compiled code
        self.labels_seen: set[Any] = set()  # of the frames inside it

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            self.python = PYTHON
        elif isinstance(value, pd.DataFrame):
            self.labels_seen.update(value.columns)
        return super().reducer_override(value)


def loads(content: bytes, python: str | None) -> Any:
    if python not in (None, PYTHON):  # another Python's bytecode can crash this one
        raise ConformalError(f"it holds code compiled by {python}, and this is {PYTHON}")
    return pickle.loads(content)


def dumps_without(value: Any, name_of: Callable[[Any], str | None], dtypes: list[Any]) -> bytes:
    """Pickle a value, with only a name for each object in it to which `name_of` gives one.

    Indexes lose their unused levels, and so do columns that have one of these very `dtypes`.
    """

    class PicklerWithout(cloudpickle.Pickler):
        persistent_id = staticmethod(name_of)

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, pd.MultiIndex | pd.CategoricalIndex):
                return used_labels(value).__reduce__()
            if isinstance(value, pd.Categorical) and any(value.dtype is one for one in dtypes):
                return value.remove_unused_categories().__reduce__()
            return super().reducer_override(value)

    buffer = io.BytesIO()
    PicklerWithout(buffer, _PROTOCOL).dump(value)
    return buffer.getvalue()


def loads_with(content: bytes, named: Mapping[str, Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(named.__getitem__)

    return Unpickler(io.BytesIO(content)).load()
