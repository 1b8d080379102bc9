"""In seeded simulations the sets cover, overall and within a class of 3%."""

import numpy as np
import pytest

import pdconformal as pc
from tests.classes.common import FORMULA, Centroids, few_rows_allowed, sample

SHARES = (0.67, 0.3, 0.03)


def coverage(method, n, repeats, new, **options):
    """Of each class, in each repeat."""
    found = []
    for seed in range(repeats):
        train, test = sample(n, seed, 0, SHARES), sample(60 * new, 999 + seed, 10**6, SHARES)
        test = test.groupby("y").head(new)
        fit = train.conformal.fit(
            FORMULA, method=method, model=Centroids(), random_state=seed, alpha=0.2, **options
        )
        with few_rows_allowed():
            covered = fit.p_values(test) > 0.2
        found.append(covered.groupby(test["y"]).mean().reindex(["a", "b", "c"]))
    return np.array(found)


def assert_near(values, low, high):
    mean, error = np.nanmean(values), np.nanstd(values) / np.sqrt(len(values))
    assert error < 0.035 and low - 3 * error < mean < high + 3 * error


@pytest.mark.parametrize(
    ("method", "n", "repeats", "new", "score"),
    [
        ("split", 1000, 20, 50, "probability"),
        (pc.CVPlus(5), 500, 20, 50, "cumulative"),
        (pc.JaB(12), 500, 20, 50, "probability"),
    ],
)
@pytest.mark.one_case_in(3)
def test_each_class_is_covered(method, n, repeats, new, score):
    for values in coverage(method, n, repeats, new, score=score, by="y").T:
        assert_near(values, 0.8, 0.8 + 1 / 16)  # the rare class has about 15 scores
    overall = coverage(method, n, repeats // 2, new, score=score)
    assert_near(overall @ SHARES, 0.8, 0.81)
    assert overall[:, 2].mean() < 0.5  # which is why `by` is needed


@pytest.mark.parametrize(("method", "bound"), [("full", 0.8), ("jackknife_plus", 0.6)])
def test_each_row_in_turn_as_the_new_one(method, bound):
    """The bound holds exactly over the turns, for any rows. So it does for exchangeable ones."""
    rows = sample(200, 1, shares=SHARES).groupby("y").head(6)
    options = {"method": method, "model": Centroids(), "by": "y", "score": "cumulative"}
    fits = (rows.drop(i).conformal.fit(FORMULA, **options) for i in rows.index)
    p = [fit.p_values(rows.loc[[i]]).item() for i, fit in zip(rows.index, fits, strict=True)]
    covered = (rows.assign(p=p)["p"] > 0.2).groupby(rows["y"]).mean()
    assert (covered >= bound).all() and covered.mean() < 1


@pytest.mark.filterwarnings("ignore:No training row has y")
@pytest.mark.parametrize(("method", "bound"), [("full", 0.8), ("jackknife_plus", 0.6)])
@pytest.mark.parametrize("lone", [3, 7])
def test_labels_that_training_lacks_are_covered_too(method, bound, lone):
    """Each row is the new one in turn."""
    rows = sample(20, 1)
    rows["y"] = rows["y"].mask(rows.index < lone, "lone" + rows.index.astype(str))
    rows, covered = rows.astype({"y": "category"}), []
    for i in rows.index:
        fit = rows.drop(i).conformal.fit(FORMULA, method=method, model=Centroids())
        covered.append(fit.predict(rows.loc[[i]], alpha=0.2)["covered"].item())
    assert np.mean(covered) >= bound
