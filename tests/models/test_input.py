"""Every form of one table gives one model, and a bad table or argument a clear error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import lrl
from tests.models.mixed import NAMES, draw, rmse

DATA = draw(12, 8)
X, y, IDS = DATA.X, DATA.y, DATA.X["group"].to_numpy()


def quick(task="group", **options):
    return lrl.MetaRegressor(task, **{"strength": 0.2, "refine": False, "tol": 1e-7} | options)


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, y)


FORMS = {
    "polars": (pl.from_pandas(X), "group"),
    "array": (X.to_numpy(), 3),
    "lists": (X.to_numpy().tolist(), -1),
    "sparse": (sparse.coo_matrix(X.to_numpy()), 3),
    "nullable": (X.convert_dtypes(), "group"),
    "text ids": (X.assign(group=[f"0{k}" for k in IDS]), "group"),
    "date ids": (X.assign(group=pd.to_datetime(IDS, unit="D")), "group"),
    "mixed ids": (X.assign(group=[(k, "x") if k % 2 else k / 3 for k in IDS]), "group"),
    "two id columns": (X.assign(group=IDS % 3, region=IDS // 3), ["region", "group"]),
    "dates": (X.assign(a=pd.Timestamp("2020") + pd.to_timedelta(100 * X["a"], unit="D")), "group"),
}


@pytest.mark.parametrize(("table", "task"), FORMS.values(), ids=FORMS)
def test_every_form_predicts_alike_also_once_saved(model, table, task, tmp_path):
    fitted = quick(task).fit(table, y)
    assert fitted.predict(table) == pytest.approx(model.predict(X), abs=0.01)
    assert len(fitted.coefficients()) == fitted.n_tasks_ == 12
    lrl.save(fitted, tmp_path / "model")
    loaded = lrl.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(table), fitted.predict(table))
    assert loaded.coefficients().equals(fitted.coefficients())


def test_rows_may_come_in_any_order_and_are_left_unchanged(model):
    order = np.random.default_rng(0).permutation(len(y))
    table, target = X.to_numpy()[order], y[order]
    table.flags.writeable = target.flags.writeable = False
    assert quick(3).fit(table, target).predict(X.to_numpy()) == pytest.approx(
        model.predict(X), abs=0.01
    )


def test_a_model_of_one_library_reads_another(model):
    for other in (pl.from_pandas(X), X.to_numpy(), X.astype({"group": str})):
        assert np.array_equal(model.predict(other), model.predict(X))
    assert isinstance(quick().fit(pl.from_pandas(X), y).directions(), pl.DataFrame)


def test_a_missing_feature_is_the_training_mean(model):
    assert model.predict(X.assign(a=np.nan)) == pytest.approx(
        model.predict(X.assign(a=X["a"].mean()))
    )


def test_text_and_booleans_get_their_effects():
    kind, flag = np.resize([10, 20, 30], len(y)), np.resize([True, False], len(y))
    table = X.assign(kind=kind, flag=flag)
    model = quick(types={"kind": "category"}).fit(table, y + 5 * (kind == 20) - 3 * flag)
    mean = model.mean_coefficients().iloc[0]
    effects = [mean["kind=20"] - mean["kind=10"], mean["kind=30"] - mean["kind=10"], mean["flag"]]
    assert effects == pytest.approx([5, 0, -3], abs=0.4)


def test_wide_sparse_rows_get_the_gaussian_posterior(tmp_path):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(1, 21), 15)
    wide = sparse.random_array((300, 2000), density=0.002, rng=rng, format="lil")
    wide[:, [5]] = x = rng.normal(size=(300, 1))
    target = x[:, 0] * rng.normal(size=21)[groups] + rng.normal(0, 0.1, 300)
    table = sparse.hstack([groups[:, None], wide], format="csr")
    model = quick(0, rank=2, tol=1e-2).fit(table, target)
    assert model.directions(1).iloc[0, 2:].abs().idxmax() == "x6"

    B, rows = model.representation_, model.encoder_.transform(table[:15]).toarray()
    K = (B.c * rows @ rows.T + rows @ B.F @ B.F.T @ rows.T) / 0.2
    gain, scaled = K @ np.linalg.inv(K + np.eye(15)), (target - target.mean()) / target.std()
    expected = rows @ B.mean + gain @ (scaled[:15] - rows @ B.mean)
    lrl.save(model, tmp_path / "model")
    centre, spread = lrl.load(tmp_path / "model").predict(table[:15], return_std=True)
    assert centre == pytest.approx(target.mean() + target.std() * expected, abs=1e-4)
    # The group's own noise scales one part of the variance, and the common noise the other.
    from_noise = (gain**2).sum(axis=1)
    parts = np.c_[1 + from_noise, np.diag(K - gain @ K) - from_noise]
    noises = np.linalg.lstsq(parts, spread**2)[0]
    assert np.ptp(spread / np.sqrt(parts @ noises)) < 1e-8
    assert noises[0] == pytest.approx(0.1**2, rel=0.5)


def test_a_category_of_many_levels_is_tuned_while_sparse():
    data, rng = draw(40, 25), np.random.default_rng(0)
    level, effect = rng.integers(140, size=1000), rng.normal(size=140)
    table = data.X.assign(level=pd.Categorical(level))
    model = lrl.MetaRegressor("group").fit(table, data.y + effect[level])
    assert rmse(model.predict(table), data.truth + effect[level]) < 0.45


@pytest.mark.parametrize("solver", ["sdca", "cvxpy"])
def test_any_solver_reaches_the_same_model(solver):
    newton, other = (quick(solver=s, tol=1e-3).fit(X[:8], y[:8]).predict(X) for s in (None, solver))
    assert other == pytest.approx(newton, abs=0.1)


def spoiled(column, value):
    table = X.astype({column: object})
    table.loc[5, column] = value
    return table


BAD_TABLES = {
    "infinite": (spoiled("b", np.inf), r"column 'b', row 5 .* infinite"),
    "past any float": (spoiled("b", -(10**5000)), r"column 'b', row 5 .* infinite"),
    "text among numbers": (spoiled("b", "n/a"), r"column 'b', row 5 .*'n/a' is not a number"),
    "no id": (spoiled("group", None), r"column 'group', row 5 .* missing task id"),
    "no task column": (X[NAMES], r"Column 'group' is missing"),
}


@pytest.mark.parametrize(("table", "message"), BAD_TABLES.values(), ids=BAD_TABLES)
def test_every_call_names_the_column_and_the_row(model, table, message):
    for call in (quick().fit, quick().partial_fit, model.adapt, model.partial_fit, model.score):
        with pytest.raises(lrl.InputError, match=message):
            call(table, y)


def test_a_missing_feature_column_is_named(model):
    with pytest.raises(lrl.InputError, match="Column 'c' is missing"):
        model.predict(X.drop(columns="c"))


@pytest.mark.parametrize(
    ("target", "weights", "message"),
    [
        (np.r_[y[:-1], np.inf], None, "y, row 95 .* infinite"),
        (y[:-1], None, "96 rows but y has 95"),
        (y * np.nan, None, "no target|No row has"),
        (y, -np.ones(96), "sample_weight, row 0 .* negative"),
        (np.c_[y, y], None, "stack_targets"),
    ],
)
def test_a_bad_target_or_weight_is_refused(model, target, weights, message):
    for call in (quick().fit, model.adapt, model.score):
        with pytest.raises(lrl.InputError, match=message):
            call(X, target, weights)


@pytest.mark.parametrize("size", [1e30, 1e308])
def test_a_huge_value_is_refused_unless_it_was_trained_on(model, size):
    table, target = spoiled("a", size), np.r_[y[:5], size, y[6:]]
    for call in (model.predict, model.transform, lambda table: model.adapt(table, y)):
        with pytest.raises(lrl.InputError, match=r"column 'a', row 5 .* too far"):
            call(table)
    with pytest.raises(lrl.InputError, match=r"y, row 5 .* too far"):
        model.adapt(X, target)
    assert np.isfinite(quick(tol=1e-2).fit(table, y).predict(table, return_std=True)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 0}, "strength is 0"),
        ({"rank": 0}, "rank is 0"),
        ({"n_components": 5}, "at most 4"),
        ({"tol": np.nan}, "tol is nan"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"loss": "hinge"}, "use MetaClassifier"),
        ({"learner": "best"}, "mmw"),
        ({"types": {"a": "float"}}, "'number'"),
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(lrl.LrlError, match=message):
        quick(**options).fit(X, y)


def test_an_unfitted_model_says_so():
    for call in (quick().predict, quick().transform, quick().knows, lambda X: quick().adapt(X, y)):
        with pytest.raises(NotFittedError):
            call(X)
