"""A study's summary as a table to read."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.display import markup

TITLES = {
    "coverage": "Coverage",
    "mean_width": "Mean width",
    "mean_size": "Mean size",
    "mean_bound": "Mean bound",
    "interval_score": "Interval score",
    "quantile_score": "Quantile score",
    "n_fits": "Model fits",
}
SIZES = ("mean_size", "mean_width", "mean_bound")  # the last that a study has is drawn


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary to read: each mean beside its error, and no column that says nothing."""
    first = "folds" if "folds" in summary else "method"
    keys = [k for k in ("n", "formula", first, "model", "score", "alpha") if k in summary]
    shown = {k: summary[k] for k in keys if k == first or summary[k].nunique() > 1}
    for name in ("coverage", *SIZES, "interval_score", "quantile_score"):
        one_sided = "mean_bound" in summary
        if name in summary and not (one_sided and np.isinf(summary[name]).all()):
            shown[TITLES[name].lower()] = with_errors(summary[name], summary[f"{name}_se"])
    if summary["difference"].fillna(0).any():
        texts = with_errors(summary["difference"], summary["difference_se"])
        shown["difference"] = np.where(summary["difference"] == 0, "best", texts)
    if np.any(summary.get("n_infinite", 0)):
        shown["median width"] = markup.cells(summary["median_width"], 3)
    shown["guarantee"] = [
        "none" if np.isnan(g) else f"{np.floor(round(1000 * g, 6)) / 1000:.3f}"
        for g in summary["guarantee"]
    ]
    shown["fits"] = [f"{fits:,.0f}" for fits in summary["n_fits"]]
    shown["seconds"] = [f"{seconds:.3f}" for seconds in summary["seconds"]]
    for name in ("missing", "unseen", "infinite", "empty"):
        if np.any(summary.get(f"n_{name}", 0)):
            shown[name] = summary[f"n_{name}"]
    return pd.DataFrame(shown)


def with_errors(means: pd.Series, errors: pd.Series) -> list[str]:
    """Each "mean ± error", to the places that the typical error calls for."""
    typical = errors[errors > 1e-9 * means.abs()].median()
    places = 3 if means.name == "coverage" else None
    if places is None and 1e-6 < typical < 1e12:
        places = max(0, 1 - int(np.floor(np.log10(typical))))

    def text(value: float) -> str:
        return markup.number(value) if places is None or np.isinf(value) else f"{value:.{places}f}"

    return [
        text(mean) + (f" ± {text(error)}" if np.isfinite(error) else "")
        for mean, error in zip(means, errors, strict=True)
    ]
