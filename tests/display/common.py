"""Data for the display's tests, and ways to read what was drawn."""

import json
import re
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import vl_convert

import pdconformal as pc
from pdconformal.display import spec

METHODS = [
    pc.Split(),
    pc.Full(),
    pc.JackknifePlus(),
    pc.CVPlus(4),
    pc.JaB(60),
    pc.JaB(60, "median"),
    pc.JaB(20, "pooled"),
    pc.Jackknife(),
    pc.JackknifeMinmax(),
    pc.CrossConformal(4),
    pc.Nested(pc.CVPlus(3), 0.5),
    pc.Aggregated(8),
    pc.Classical(),
    pc.Naive(),
]


def data(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 5, n), rng.normal(size=n)
    g = np.array(["a", "b"])[np.arange(n) % 2]
    y = 10 + 2 * x + 3 * (g == "b") + rng.normal(size=n) * x / 2
    return pd.DataFrame({"x": x, "z": z, "g": g, "w": rng.uniform(0.5, 2, n), "y": y})


def skip_pixels(monkeypatch):
    """For tests of words and numbers: drawing a PNG takes most of a display's time."""

    def as_text(chart, scale):
        return json.dumps(chart, allow_nan=False).encode()

    monkeypatch.setattr(vl_convert, "vegalite_to_png", as_text)


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pc.ConformalWarning)
        return function(*args, **kwargs)


def layers(chart, mark):
    """The data of each layer of one kind."""
    return [layer["data"] for layer in chart["layer"] if layer["mark"]["type"] == mark]


def points(chart):
    """The data of a result's points, covered or missed, in the order of its rows."""
    return pd.concat(layers(chart, "point")[-2:]).sort_index()


def scene(chart):
    """What Vega really draws: the items of each kind of mark, and every piece of text."""
    marks, texts = {}, []

    def walk(node):
        for item in node.get("items", []):
            if node.get("marktype") == "text":
                texts.extend(np.atleast_1d(item.get("text", "")).tolist())
            if node.get("role") == "mark":
                marks.setdefault(node["marktype"], []).append(item)
            walk(item)

    whole = spec.as_json(chart) if isinstance(chart, dict) else chart.to_dict()
    walk(vl_convert.vegalite_to_scenegraph(whole)["scenegraph"])
    return marks, texts


class Page(HTMLParser):
    """The tags and the text that a browser would find."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.text += text + " "


def words(thing):
    return " ".join(repr(thing).split())
