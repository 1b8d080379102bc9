"""What needs action comes first in a display, with a whole call that runs when pasted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import pdconformal as pc
from tests.common import sample

rng = np.random.default_rng(0)
N = 400
STATE = 'the "state" {1}'
BASE = pd.DataFrame({"x": rng.uniform(0, 3, N), "e": rng.normal(size=N)})
GROUPED = BASE.assign(**{f"z{j}": rng.normal(size=N) for j in range(12)})
GROUPED[STATE] = [f"s{k // 10}" for k in range(N)]
GROUPED["y"] = GROUPED["x"] + GROUPED["e"] + 3 * rng.normal(size=N // 10).repeat(10)
WALK = BASE.assign(when=pd.date_range("2020", periods=N), y=BASE["e"].cumsum())
PANEL = pd.concat([WALK[:200].assign(shop="a"), WALK[:200].assign(shop="b", x=rng.random(200))])
PRICES = BASE.assign(y=np.exp(BASE["x"] + BASE["e"] / 2))
CLASSES = BASE.assign(y=np.where(BASE["x"] / 3 + BASE["e"] > 1.6, "rare", "usual"))


def calls(result):
    return [line[4:] for line in repr(result).split("\n\n")[0].splitlines() if line[:4] == "    "]


@pytest.mark.parametrize(
    ("train", "test", "call", "expected"),
    [
        (GROUPED[:300], GROUPED[300:], "full('y ~ x', new_data=test)", "cluster="),
        (GROUPED.set_index(STATE), None, "split('y ~ x', model=ridge, alpha=0.2)", "model=ridge"),
        (WALK[:300], WALK[300:], "fit('y ~ x').predict(test)", 'time="when"'),
        (WALK.set_index("when"), None, "full('y ~ x')", "forecast("),
        (WALK.rename(columns={"y": "my y"}), None, "full('`my y` ~ x')", 'forecast("`my y`", '),
        (
            BASE.assign(**{"a b": 1 * (BASE["e"] > 0)}),
            None,
            "full('`a b` ~ x')",
            "factor(`a b`) ~ x",
        ),
        (PANEL.reset_index(drop=True), None, "full('y ~ x')", 'series="shop"'),
        (pd.concat([BASE.assign(y=BASE["e"])] * 2), None, "jab('y ~ x')", "drop_duplicates"),
        (PRICES, None, "full('y ~ x')", 'score="adaptive"'),
        (PRICES, None, "cv_plus('y ~ x', folds=5, model=Ridge(2))", "Ridge(alpha=2)"),
        (CLASSES, None, "cv_plus('y ~ x')", 'by=["y"]'),
        (BASE.assign(y=1 * (BASE["e"] > 0)), None, "fit('y ~ x').predict()", "factor(y) ~ x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_call_runs_and_mends_what_it_is_for(train, test, call, expected):
    names = {"train": train, "test": test, "ridge": Ridge(3), "Ridge": Ridge}
    result = eval(f"train.conformal.{call}", names)
    lines = calls(result)
    assert expected in "".join(lines)
    exec("\n".join(line for line in lines if "import" in line), names)
    mended = [eval(line, names) for line in lines if "import" not in line]
    for after in mended:
        assert isinstance(after, pc.Forecast) or (after.summary()["guarantee"] > 0).all()


def test_a_named_column_is_in_the_table_and_a_nameless_frame_is_explained():
    text = repr(GROUPED.copy().conformal.full("y ~ x"))
    assert STATE in text.split("\n\n")[1] and "# df is the training frame" in text


def test_a_bound_below_the_target_does_not_read_as_a_failure():
    text = " ".join(repr(sample(50).conformal.jackknife_plus("y ~ x1")).split())
    assert "Aims at 90%, and usually covers about that. Proven for the worst case: Cov" in text


def test_missing_values_are_put_down_to_the_right_rows():
    train = sample(100).assign(x1=lambda f: f["x1"].mask(f.index < 7))
    fit, new = train.conformal.fit("y ~ x1 + x2"), sample(5, 1, 1000)
    assert "In training: 'x1' (7)" in " ".join(repr(fit.predict(new)).split())
    assert "these rows" not in repr(fit.predict(new))
    assert "in these rows: 'x2' (1)" in repr(fit.predict(new.assign(x2=[np.nan, 1, 2, 3, 4])))
    with pytest.raises(pc.ConformalError, match="'x1', 'x2', which are not columns of the new"):
        fit.predict({"g": "a"})


def test_dates_as_text_get_a_formulas_advice():
    result = WALK.assign(when=WALK["when"].astype(str)).conformal.split("e ~ x")
    for call in lambda: result.plot(x="when"), lambda: result.coverage(by="when"):
        with pytest.raises(pc.ConformalError, match=r"pd.to_datetime\(df\['when'\]\)"):
            call()


def test_a_distribution_marks_a_limit_and_its_chance():
    fit, new = PRICES.conformal.fit("y ~ x"), {"x": [1, 2]}
    chart = fit.plot_distribution(new, above=5).to_json()
    assert "Chance: above 5" in chart and '"rule"' in chart
    assert all(f"{chance:.0%} for row" in chart for chance in fit.probability(new, above=5))
