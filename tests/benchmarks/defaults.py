"""What `fit` gives with nothing set: python -m tests.benchmarks.defaults [PART ...]

The parts are numbers, others, models, counts, classes and speed. Interval scores are relative to
those of 0.2's default, on the same random splits.
"""

import logging
import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import stats

from tests.benchmarks.scores import SETS, load, splits
from tests.benchmarks.speed import data

OLD = {"score": "absolute", "clip": None}
#: None of these had a part in choosing the band's constants.
OTHERS = [
    ("AER", "CASchools", "read ~ income + english + lunch + expenditure"),
    ("AER", "NMES1988", "visits ~ health + chronic + school + insurance"),
    ("AER", "Journals", "subs ~ price + citations + pages"),
    ("AER", "TeachingRatings", "eval ~ beauty + gender + age"),
    ("AER", "CreditCard", "expenditure ~ income + age + owner"),
    ("carData", "SLID", "wages ~ education + age + sex"),
    ("carData", "Davis", "weight ~ repwt + sex"),
    ("carData", "Ornstein", "interlocks ~ log(assets) + nation"),
    ("HistData", "GaltonFamilies", "childHeight ~ father + mother + gender"),
    ("modeldata", "concrete", "compressive_strength ~ cement + water + age + fly_ash"),
    ("modeldata", "Sacramento", "price ~ sqft + beds + baths + type"),
    ("openintro", "babies", "bwt ~ gestation + height + weight + smoke"),
    ("ggplot2", "txhousing", "sales ~ listings + inventory"),
    ("AER", "PSID1982", "wage ~ gender + occupation + union"),
    ("datasets", "randu", "z ~ x"),
]
AMES = "price ~ area + Overall.Qual + Overall.Cond + Year.Built + Lot.Area + Neighborhood"


def interval_score(lower, upper, y):
    lower, upper, y = map(np.asarray, (lower, upper, y))
    return np.mean(upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def by_fifth(result, along=None):
    fifth = pd.qcut(pd.Series(result["pred"] if along is None else along).rank(method="first"), 5)
    return result["covered"].astype(float).groupby(fifth.array.codes).mean().to_numpy()


def peers(train, test, formula):
    from crepes import WrapRegressor
    from crepes.extras import DifficultyEstimator
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor
    from sklearn.linear_model import LinearRegression

    response, right = formula.split(" ~ ")
    both = pd.concat([train, test]).rename(columns=lambda name: name.replace(".", "_"))
    X = model_matrix(right.replace(".", "_").replace("factor(", "C("), both.reset_index()).to_numpy(
        float
    )[:, 1:]
    y, n, cut = both[response.replace(".", "_")].to_numpy(float), len(train), 3 * len(train) // 4
    boosting = LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1, n_jobs=1)
    mapie = ConformalizedQuantileRegressor(boosting, 0.9).fit(X[:cut], y[:cut])
    quantile = mapie.conformalize(X[cut:n], y[cut:n]).predict_interval(X[n:])[1][:, :, 0]
    crepes = WrapRegressor(LinearRegression())
    crepes.fit(X[:cut], y[:cut])
    errors = y[:cut] - crepes.predict(X[:cut])
    difficulty = DifficultyEstimator().fit(X[:cut], residuals=errors, scaler=True)
    crepes.calibrate(X[cut:n], y[cut:n], de=difficulty)
    normalised = crepes.predict_int(X[n:], confidence=0.9)
    floor = 0 if y[:n].min() >= 0 else -np.inf  # as ours has
    return [interval_score(*np.maximum(ends, floor).T, y[n:]) for ends in (quantile, normalised)]


def one_set(frame, formula, with_peers, repeats=20):
    response = formula.partition(" ~")[0]
    frame = frame[frame.conformal.split(formula)["covered"].notna()]
    runs, fifths = [], []
    for train, test in splits(frame, repeats):
        test = test.iloc[:2000]
        new, old = (train.conformal.fit(formula, **given).predict(test) for given in ({}, OLD))
        assert np.allclose(new["pred"], old["pred"])
        scores = [interval_score(r["lower"], r["upper"], r[response]) for r in (old, new)]
        runs.append(scores + (peers(train, test, formula) if with_peers else []))
        fifths.append([by_fifth(new), by_fifth(old)])
    old, *others = np.mean(runs, axis=0)
    worst = dict(zip(["worst fifth", "0.2's"], np.mean(fifths, axis=0).min(axis=1), strict=True))
    ratios = dict(zip(["score", "MAPIE", "crepes"], others / old, strict=False))
    return {"n": len(train), **ratios, **worst}


def report(sets, with_peers):
    rows = {}
    for package, name, formula in sets:
        frame = load(package, name)
        rows[name] = one_set(frame, formula, with_peers and len(frame) >= 200)
    table = pd.DataFrame(rows).T
    large = table[table["n"] >= 150].drop(columns="n")
    summary = {"geometric mean": np.exp(np.log(large).mean()), "median": large.median()}
    print(table.round(3), "\n\nWith 150 rows or more\n", pd.DataFrame(summary).T.round(3))
    print("The worst score:", table.groupby(table["n"] >= 150)["score"].max().round(3).to_dict())


def numbers():
    report(SETS, with_peers=True)


def others():
    report(OTHERS, with_peers=False)


def models():
    from lightgbm import LGBMRegressor
    from sklearn.ensemble import RandomForestRegressor

    for frame, formula, n in (
        (load("openintro", "ames"), AMES, 2200),
        (load("ggplot2", "diamonds"), "price ~ carat + cut + color + clarity", 8000),
    ):
        for model in RandomForestRegressor(), LGBMRegressor(verbose=-1, n_jobs=1):
            runs = []
            for seed in range(3):
                shuffled = frame.sample(frac=1, random_state=seed)
                train, test = shuffled.iloc[:n], shuffled.iloc[n : n + 2000]
                for given in {}, OLD:
                    start = time.process_time()
                    r = train.conformal.fit(formula, model=model, **given).predict(test)
                    score = interval_score(r["lower"], r["upper"], r["price"])
                    runs.append([score, time.process_time() - start, *by_fifth(r)])
            new, old = np.mean(runs[::2], axis=0), np.mean(runs[1::2], axis=0)
            print(
                f"{n:,} rows, {type(model).__name__}: score {new[0] / old[0]:.2f}, time "
                f"{new[1] / old[1]:.2f}, worst fifth {new[2:].min():.3f} (0.2: {old[2:].min():.3f})"
            )


def counts():
    for family, size in ("poisson", 1e9), (None, 1e9), ("negative_binomial", 4), ("poisson", 4):
        runs = []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            frame = pd.DataFrame({"x": rng.normal(size=4000), "t": 20_000 ** rng.random(4000)})
            mean = 0.02 * frame["t"] * np.exp(0.4 * frame["x"])
            law = stats.nbinom(size, size / (size + mean))
            frame["y"] = law.rvs(random_state=rng)
            fit = frame[:1000].conformal.fit("y ~ x + offset(log(t))", family=family)
            r = fit.predict(frame[1000:])
            assert (r[["lower", "upper"]] % 1 == 0).all(axis=None)
            true = interval_score(law.ppf(0.05)[1000:], law.ppf(0.95)[1000:], r["y"])
            runs.append(
                [interval_score(r["lower"], r["upper"], r["y"]) / true, *by_fifth(r, r["t"])]
            )
        score, *fifths = np.mean(runs, axis=0)
        kind = "Poisson" if size > 100 else "negative binomial"
        print(f"{kind} counts, family={family}: {score:.3f} of the true law's", np.round(fifths, 3))


def classes():
    runs = []
    for seed in range(10):
        frame = load("ISLR", "Default").sample(frac=1, random_state=seed)
        r = frame[:7500].conformal.fit("default ~ balance + income + student").predict(frame[7500:])
        covered = r["covered"].astype(float).groupby(r["default"]).mean()
        runs.append({"empty": (r["size"] == 0).mean(), "size": r["size"].mean(), **covered})
    print("Default:", pd.DataFrame(runs).mean().round(3).to_dict())
    for package, name, formula, levels in (
        ("ordinal", "soup", "SURENESS ~ PROD + DAY + SOUPTYPE + COLD + EASY", [1, 2, 3, 4, 5, 6]),
        (
            "carData",
            "WVS",
            "poverty ~ religion + degree + country + age + gender",
            ["Too Little", "About Right", "Too Much"],
        ),
    ):
        frame, runs = load(package, name), []
        response = formula.partition(" ~")[0]
        frame[response] = pd.Categorical(frame[response], levels, ordered=True)
        for train, test in splits(frame, 5):
            for given in {}, {"score": "probability", "empty": True}:
                r = train.conformal.fit(formula, **given).predict(test)
                places = [[levels.index(label) for label in labels] for labels in r["labels"]]
                hull = np.array([np.ptp(k) + 1 if k else 0 for k in places])
                runs.append([np.mean(hull > r["size"]), hull.mean(), r["covered"].mean()])
        table = [np.mean(runs[::2], axis=0), np.mean(runs[1::2], axis=0)]
        print(name, pd.DataFrame(table, ["fit", "0.2"], ["holes", "hull", "coverage"]).round(3))


def speed():
    def best(call):
        times = []
        while len(times) < 3 or sum(times) < 1:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return min(times)

    for n in 2000, 1_000_000:
        train, test, formula = data(n, n)
        for kind, new in ("new", test), ("own", None):
            ours = best(lambda: train.conformal.fit(formula, progress=False).predict(new))  # noqa: B023
            full = best(lambda: train.conformal.full(formula, new_data=new, progress=False))  # noqa: B023
            print(f"{n:,} {kind} rows: {ours:.3g} s, {ours / full:.2f} times full conformal's")
    for n in 100_000, 400_000:
        train, test, formula = data(n, n)
        tracemalloc.start()
        train.conformal.fit(formula).predict(test)
        print(
            f"{n:,} rows: {tracemalloc.get_traced_memory()[1] / n:.0f} bytes for each at the peak"
        )
        tracemalloc.stop()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # MAPIE notes each pair of quantiles that cross
    pd.set_option("display.width", 150)
    for part in sys.argv[1:] or ["numbers", "others", "models", "counts", "classes", "speed"]:
        globals()[part]()
