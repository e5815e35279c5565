"""`trees=True` on planted tables: what it finds, what it leaves alone, and what it works with."""

import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import log_loss

import lrl
from lrl.mixed.trees.growing import Grower
from tests.models.curved import bump, curved, rmse

TRAIN, SUPPORT, QUERY = curved(260, differ=1.5).split(200, 8)


def kept(model):
    return [stage.name for stage in model.choice_.trees if stage.rounds]


def error(model, support=SUPPORT, query=QUERY):
    return rmse(model.adapt(support.X, support.y).predict(query.X), query.score)


@pytest.fixture(scope="module")
def model():
    return lrl.MetaRegressor("g", trees=True).fit(TRAIN.X, TRAIN.y)


@pytest.mark.thorough
def test_both_stages_are_found_and_say_what_they_gained(model):
    linear = lrl.MetaRegressor("g").fit(TRAIN.X, TRAIN.y)
    assert linear.choice_.trees == ()
    assert kept(model) == ["curve", "directions"]
    assert error(model) < 0.45 * error(linear)
    left = np.prod([1 - stage.gain for stage in model.choice_.trees])
    assert left == pytest.approx((error(model) ** 2 + 0.09) / (error(linear) ** 2 + 0.09), abs=0.2)


def test_the_directions_hold_the_planted_shape(model):
    columns = np.column_stack([model.tree_columns(QUERY.X), QUERY.X, np.ones(len(QUERY.y))])
    shape = np.abs(QUERY.X["b"])
    assert np.linalg.lstsq(columns, shape)[1][0] < 0.05 * len(shape) * shape.var()


@pytest.mark.slow
def test_directions_are_found_without_a_shared_curve():
    train, support, query = curved(260, curve=0, differ=1.5).split(200, 8)
    found = lrl.MetaRegressor("g", trees=True).fit(train.X, train.y)
    assert "directions" in kept(found)
    assert error(found, support, query) < 0.35


@pytest.mark.thorough
def test_intervals_cover(model):
    new = model.adapt(SUPPORT.X, SUPPORT.y)
    known = TRAIN.X.groupby("g").cumcount().to_numpy() < 12
    old = lrl.MetaRegressor("g", trees=True).fit(TRAIN.X[known], TRAIN.y[known])
    for each, rows in ((new, QUERY), (old, TRAIN[~known]), (model, QUERY)):
        predicted, std = each.predict(rows.X, return_std=True)
        assert 0.85 < np.mean(np.abs(predicted - rows.y) < 1.645 * std) < 0.96


@pytest.mark.parametrize(
    ("groups", "rows"), [(150, 10), (3, 10), (3, 40), (30, 1), (1, 90), (2, 1)]
)
@pytest.mark.thorough
def test_a_linear_table_gets_exactly_the_linear_fit(groups, rows):
    table = curved(groups, rows, curve=0, noise=1)
    found, linear = (lrl.MetaRegressor("g", trees=t).fit(table.X, table.y) for t in (True, False))
    assert [(stage.rounds, stage.gain) for stage in found.choice_.trees] == [(0, 0)] * 2
    assert_array_equal(found.predict(QUERY.X), linear.predict(QUERY.X))
    assert len(found.tree_columns(table.X).columns) == 0


@pytest.mark.parametrize(("groups", "rows"), [(1, 1200), (3, 400), (8, 150), (1200, 1)])
@pytest.mark.slow
def test_a_curve_is_found_in_few_groups_and_in_groups_of_one_row(groups, rows):
    table = curved(groups, rows + rows // 2 + 1)
    first = table.X.groupby("g").cumcount().to_numpy() < rows
    train, test = table[first], table[~first]
    found, linear = (lrl.MetaRegressor("g", trees=t).fit(train.X, train.y) for t in (True, False))
    errors = [rmse(each.predict(test.X), test.score) for each in (found, linear)]
    assert errors[0] < (0.8 if rows == 1 else 0.4) * errors[1]


@pytest.mark.parametrize("columns", [{}, {"same": 1.0}, {"empty": np.nan}, {"word": "a"}])
def test_columns_that_cannot_be_split(columns):
    X = TRAIN.X[["g"]].assign(**columns)
    assert not kept(lrl.MetaRegressor("g", trees=True).fit(X, TRAIN.y))


def test_a_factor_that_is_too_sparse_for_trees_may_be_the_only_input():
    X = TRAIN.X[["g"]].assign(item=np.random.default_rng(0).integers(0, 900, len(TRAIN.y)))
    assert not kept(lrl.MetaRegressor("g", factors=["item"], trees=True).fit(X, TRAIN.y))


@pytest.mark.parametrize("groups", [1, 3, 8])
def test_repeated_rows_and_descriptions_of_few_groups_are_not_memorised(groups):
    table = curved(groups, 60, curve=0, noise=1)[np.repeat(np.arange(60 * groups), 3)]
    X = table.X.assign(badge=np.sin(table.X["g"] + 1.0))
    assert not kept(lrl.MetaRegressor("g", trees=True).fit(X, table.y))


@pytest.mark.slow
def test_trees_that_only_redo_the_linear_models_work_are_left_out(monkeypatch):
    """The directions start without these 90 levels, and gain much by learning their effects."""
    rng, g, grown, directions = (
        np.random.default_rng(0),
        np.repeat(np.arange(150), 60),
        [],
        Grower.directions,
    )
    monkeypatch.setattr(Grower, "directions", lambda *a: grown.append(directions(*a)) or grown[-1])
    codes, traits = rng.integers(0, 30, (3, len(g))), rng.normal(size=(6, 150))[:, g]
    effects = sum(rng.normal(size=(6, 30))[:, own] for own in codes)
    y = 0.5 * (traits * effects).sum(axis=0) + rng.normal(size=len(g))
    X = pd.DataFrame({"g": g} | {f"c{k}": own.astype(str) for k, own in enumerate(codes)})
    assert not kept(
        lrl.MetaRegressor("g", types=dict.fromkeys(X.columns[1:], "category"), trees=True).fit(X, y)
    )
    assert grown[0].gain > 0.05


@pytest.mark.thorough
def test_directions_are_found_after_a_slow_start():
    table = curved(80, 12, differ=1.5, others=2)
    assert kept(lrl.MetaRegressor("g", trees=True).fit(table.X, table.y)) == ["curve", "directions"]


def test_a_constant_target_and_a_column_with_one_other_value():
    assert_allclose(
        lrl.MetaRegressor("g", trees=True).fit(TRAIN.X, 0 * TRAIN.y + 3).predict(QUERY.X), 3
    )
    X = TRAIN.X[["g"]].assign(rare=np.arange(len(TRAIN.y)) == 5)
    assert not kept(lrl.MetaRegressor("g", trees=True).fit(X, TRAIN.y))


def test_a_trend_goes_on_beyond_the_training_rows(model):
    near, far = (QUERY.X.assign(c=c) for c in (4, 14))
    assert np.mean(model.predict(far) - model.predict(near)) == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize("rows", [4, 60])
@pytest.mark.slow
def test_a_group_with_no_rows_is_predicted_from_its_description(rows):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(700), rows)
    X = pd.DataFrame({"g": g, "size": rng.normal(size=700)[g], "x": rng.normal(size=len(g))})
    y = 2 * bump(X["size"]) + X["x"] + 0.2 * rng.normal(size=700)[g] + 0.3 * rng.normal(size=len(g))
    found = lrl.MetaRegressor("g", trees=True).fit(X[g < 500], y[g < 500])
    assert rmse(found.predict(X[g >= 500]), y[g >= 500]) < 0.45


def test_holes_categories_and_factors_reach_the_trees():
    rng, table = np.random.default_rng(0), curved(300, curve=0)
    n, a = len(table.y), table.X["a"].to_numpy()
    colour, shop, item, hole = *rng.integers(0, [[4], [30], [900]], (3, n)), rng.random(n) < 0.2
    score = table.score + 2 * hole + a * (colour % 2 - shop % 2) + rng.normal(size=900)[item]
    X = table.X.assign(colour=np.array(list("rgbk"))[colour], shop=shop, item=item)
    X["b"] = X["b"].mask(hole)
    y, known = score + 0.3 * rng.normal(size=n), np.arange(n) % 8 > 0
    found = lrl.MetaRegressor("g", factors=["shop", "item"], trees=True).fit(X[known], y[known])
    assert rmse(found.predict(X[~known]), score[~known]) < 0.4
    assert found.factor_deviations_["item"] == pytest.approx(1, rel=0.1)
    assert found.factor_effects("item")["(effect)"].std() == pytest.approx(1, rel=0.1)
    unseen = X[:5].assign(colour="new", shop=-1, item=None, a=np.nan)
    assert np.isfinite(found.predict(unseen, return_std=True)).all()


@pytest.mark.slow
def test_weights_say_which_rows_to_believe():
    train, support, query = curved(260).split(200, 8)
    wrong = np.arange(len(train.y)) % 2 == 0
    y = np.where(wrong, train.y - 2 * bump(train.X["a"]), train.y)
    found = lrl.MetaRegressor("g", trees=True).fit(train.X, y, np.where(wrong, 0.01, 1))
    assert error(found, support, query) < 0.35


@pytest.mark.slow
def test_only_the_columns_that_may_vary_reach_the_directions():
    rows = QUERY.X[:50]
    for varying, free in ((["b"], True), (["c"], False), ([], False)):
        found = lrl.MetaRegressor("g", varying=varying, trees=True).fit(TRAIN.X, TRAIN.y)
        changes = [
            found.predict(rows.assign(g=g, b=2)) - found.predict(rows.assign(g=g, b=0))
            for g in (0, 1)
        ]
        assert np.allclose(*changes) != free
        assert "(tree curve)" not in found.choice_.varying


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.slow
def test_a_nonlinear_boundary(loss):
    train, support, query = curved(360, curve=1.5).split(300, 8)

    def mistakes(trees):
        found = lrl.MetaClassifier("g", loss=loss, trees=trees).fit(train.X, train.labels)
        return np.mean(found.adapt(support.X, support.labels).predict(query.X) != (query.score > 0))

    assert mistakes(True) < 0.6 * mistakes(False)


@pytest.mark.slow
def test_three_classes_get_a_curve_each():
    train, _, query = curved(260, curve=1.5).split(200, 0)
    known, asked = (np.array(list("abc"))[np.digitize(t.y, [-0.7, 0.7])] for t in (train, query))
    found, linear = (lrl.MetaClassifier("g", trees=t).fit(train.X, known) for t in (True, False))
    assert found.tree_columns(query.X).columns[:3].tolist() == [f"(tree curve: {c})" for c in "abc"]
    losses = [log_loss(asked, each.predict_proba(query.X)) for each in (found, linear)]
    assert losses[0] < 0.75 * losses[1]


@pytest.mark.slow
def test_the_chosen_solver_gives_the_duals():
    solver, events = lrl.component("solver", "sdca"), []

    class Counted:
        needs = solver.needs

        def solve(self, *arguments):
            events.append("solve")
            return solver.solve(*arguments)

    found = lrl.MetaClassifier("g", loss="hinge", solver=Counted(), trees=True)
    found.fit(TRAIN.X, TRAIN.labels, progress=lambda event: events.append(event.stage))
    assert "curve" in kept(found)
    assert ("boosting", "boosting") not in set(pairwise(events))


@pytest.mark.slow
def test_the_threads_and_the_order_of_rows_change_nothing(model, capfd):
    order, stages = np.random.default_rng(0).permutation(len(TRAIN.y)), []
    other = lrl.MetaRegressor("g", trees=True, n_jobs=3)
    other.fit(TRAIN.X, TRAIN.y, progress=lambda event: stages.append(event.stage))
    assert_array_equal(other.predict(TRAIN.X), model.predict(TRAIN.X))
    assert "boosting" in stages
    other.fit(TRAIN.X.iloc[order], TRAIN.y[order])
    assert_allclose(other.predict(TRAIN.X), model.predict(TRAIN.X), atol=1e-4)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_arrays_and_sparse_matrices():
    train, support, query = curved(200, others=130).split(160, 8)
    for form in (np.asarray, sparse.csr_array):
        X, known, asked = (form(part.X.to_numpy()) for part in (train, support, query))
        found = lrl.MetaRegressor(0, varying=[3], trees=True).fit(X, train.y)
        assert rmse(found.adapt(known, support.y).predict(asked), query.score) < 0.45


def test_adapting_and_streaming_refit_no_tree_and_need_no_lightgbm(model, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    lrl.save(model, tmp_path / "model")
    loaded, before = lrl.load(tmp_path / "model"), model.tree_columns(QUERY.X)
    assert loaded.choice_ == model.choice_
    assert_array_equal(loaded.predict(TRAIN.X, True), model.predict(TRAIN.X, True))
    assert loaded.adapt(SUPPORT.X, SUPPORT.y).tree_columns(QUERY.X).equals(before)
    assert loaded.partial_fit(SUPPORT.X, SUPPORT.y).tree_columns(QUERY.X).equals(before)
    assert rmse(loaded.predict(QUERY.X), QUERY.score) < 1.05 * error(model)
    with pytest.raises(lrl.ComponentError, match="needs LightGBM"):
        loaded.fit(TRAIN.X, TRAIN.y)


@pytest.mark.parametrize("adapts", [False, True])
@pytest.mark.slow
def test_a_young_stream_grows_trees_and_can_be_stored(adapts, tmp_path):
    stream = lrl.MetaRegressor("g", trees=True)
    for part in np.split(np.arange(len(TRAIN.y)), [960, 1600, 2400]):
        stream.partial_fit(TRAIN.X.iloc[part], TRAIN.y[part])
        stream = stream.adapt(SUPPORT.X, SUPPORT.y) if adapts else stream
        lrl.save(stream, tmp_path / "model")
        stream = lrl.load(tmp_path / "model")
    assert kept(stream) == ["curve", "directions"]
    assert stream.n_tasks_ == 200 + 60 * adapts
    assert error(stream) < 0.65


@pytest.mark.slow
def test_a_cluster_grows_the_trees_on_its_sample(model, client):
    cuts = (slice(1600), slice(1600, None))
    parts = [partial(tuple, (TRAIN.X[cut], TRAIN.y[cut], None)) for cut in cuts]
    fit = partial(
        lrl.MetaRegressor("g", trees=True).fit_partitions, partitions=parts, client=client
    )
    assert_allclose(fit(TRAIN.X, TRAIN.y).predict(TRAIN.X), model.predict(TRAIN.X), atol=0.02)
    half = fit(TRAIN.X[:1600], TRAIN.y[:1600])
    assert half.n_tasks_ == 200
    assert error(half) < 0.6


@pytest.mark.slow
def test_rows_past_the_limit_are_fitted_under_trees_that_never_saw_them(monkeypatch):
    monkeypatch.setattr("lrl.mixed.trees.folds.MOST_ROWS", 1600)
    found = lrl.MetaRegressor("g", trees=True).fit(TRAIN.X, TRAIN.y)
    assert found.n_tasks_ == 200
    assert error(found) < 0.6


@pytest.mark.parametrize("limit", [100, 500_000])
def test_one_group_may_hold_nearly_all_rows(monkeypatch, limit):
    monkeypatch.setattr("lrl.mixed.trees.folds.MOST_ROWS", limit)
    X = TRAIN.X.assign(g=np.arange(len(TRAIN.y)) == 0)
    assert not kept(lrl.MetaRegressor("g", trees=True).fit(X, TRAIN.y))


def test_the_coefficients_with_the_tree_columns_are_the_whole_model(model):
    rows, table = TRAIN.X[:64], model.coefficients().set_index("g")
    names = ["(tree curve)", *(f"(tree direction {k})" for k in (1, 2, 3))]
    assert table.columns[-4:].tolist() == model.directions().columns[-4:].tolist() == names
    features = pd.concat([rows, model.tree_columns(rows)], axis=1).assign(**{"(intercept)": 1})
    rebuilt = (features[table.columns].to_numpy() * table.loc[rows["g"]].to_numpy()).sum(axis=1)
    assert_allclose(rebuilt, model.predict(rows), atol=1e-9)
    mean = features[table.columns] @ model.mean_coefficients().iloc[0]
    assert_allclose(mean, model.predict(rows.assign(g=-1)), atol=1e-9)
    assert model.transform(rows).shape == (64, model.representation_.d)


def test_scikit_learns_inspection(model):
    found = partial_dependence(model, TRAIN.X[:400], ["a"], grid_resolution=20)
    grid, curve = found["grid_values"][0], found["average"][0]
    assert np.std(curve - bump(grid)) < 0.15
    adapted = model.adapt(SUPPORT.X, SUPPORT.y)
    sizes = permutation_importance(adapted, QUERY.X, QUERY.y, n_repeats=1, random_state=0)
    importance = dict(zip(TRAIN.X, sizes["importances_mean"], strict=True))
    assert importance["x0"] < 0.02 < 0.4 < min(importance["a"], importance["b"])


@pytest.mark.slow
def test_evaluate_scores_the_trees():
    table = curved(100)
    found, linear = (
        lrl.evaluate(lrl.MetaRegressor("g", trees=t), table.X, table.y, shots=[8]).error["shared"]
        for t in (True, False)
    )
    assert 0.3 < found < 0.6 * linear


@pytest.mark.slow
def test_what_trees_cannot_take_is_refused():
    with pytest.raises(lrl.InputError, match=r"trees is 100\. Pass True or False"):
        lrl.MetaRegressor("g", trees=100).fit(TRAIN.X, TRAIN.y)
    with pytest.raises(lrl.InputError, match="at most 2,000"):
        lrl.MetaRegressor(trees=True).fit(sparse.eye_array(2001), np.arange(2001) % 7)
    with pytest.raises(lrl.InputError, match="sparse X as a dense one"):
        lrl.MetaRegressor(trees=True).fit(sparse.eye_array(140_000, 2000), np.arange(140_000) % 7)
    with pytest.raises(lrl.InputError, match="51 classes"):
        lrl.MetaClassifier("g", trees=True).fit(TRAIN.X, np.arange(len(TRAIN.y)) % 51)


def test_trees_grow_on_curvatures_that_span_many_orders_of_magnitude():
    from lrl.mixed.trees.booster import Booster, binned

    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 200, (1000, 3)).astype(np.float32)
    curvature = 10 ** rng.uniform(-6, 12, (3, 1000))
    (data,) = binned(inputs, np.zeros(0, int), [np.arange(1000)])
    booster, steps = Booster(data, 3, 0, extra_trees=True), 1.0 * (inputs[:, 0] > 100)
    for _ in range(40):
        booster.grow(curvature * (booster.sums - steps), curvature)
    assert np.average((booster.sums - steps) ** 2, weights=curvature) < 0.01
