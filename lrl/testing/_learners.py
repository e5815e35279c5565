"""What an online learner promises."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from lrl.core.archive import flatten, unflatten
from lrl.core.arrays import Array
from lrl.core.protocols import OnlineLearner, Setup
from lrl.core.representation import Representation
from lrl.registry.lookup import component
from lrl.testing._require import require, require_close
from lrl.testing.strategies import gradients

Learner: TypeAlias = OnlineLearner[Any]
_STEPS = 60


def promises(learner: Learner) -> Iterator[Callable[[Any, st.DrawFn], None]]:
    yield from (plays_representations, is_pure, state_survives_storage, weights_are_positive)
    yield from (honors_rank, state_is_thin, follows_the_gradients)
    if learner.batched:
        yield follows_every_column


def plays_representations(learner: Learner, draw: st.DrawFn) -> None:
    """A `Representation` cannot be built unless it is positive semidefinite with trace 1."""
    setup, stream = _run(learner, draw)
    for B in map(learner.iterate, _states(learner, setup, stream)):
        require(
            isinstance(B, Representation) and B.d == setup.d and B.mean is None,
            f"The iterate is {B!r}. Return a Representation with d={setup.d} and no mean.",
        )


def is_pure(learner: Learner, draw: st.DrawFn) -> None:
    """The driver steps from one state twice: to read a result out, and then to go on."""
    setup, stream = _run(learner, draw)
    for state, G in zip(_states(learner, setup, stream), stream, strict=False):
        before, given = copy.deepcopy(state), G.copy()
        first = copy.deepcopy(learner.step(state, given, setup))
        require_close(given, G, 0, "After step, G")
        _require_same(state, before, "After step, its argument")
        _require_same(learner.step(state, G, setup), first, "When a step is repeated,")


def state_survives_storage(learner: Learner, draw: st.DrawFn) -> None:
    """Checkpoints and model files hold a state's arrays, and take its classes from `start`."""
    setup, stream = _run(learner, draw)
    for state, G in zip(_states(learner, setup, stream), stream, strict=False):
        arrays = copy.deepcopy(flatten(state, "state"))
        for name, array in arrays.items():
            storable = array.dtype.kind != "O" and np.array_equal(array, array)
            require(storable, f"{name} holds NaN or Python objects, which a file may not.")
        restored = unflatten(learner.start(setup), "state", arrays)
        stepped, expected = (learner.iterate(learner.step(s, G, setup)) for s in (restored, state))
        require_close(stepped.matrix(), expected.matrix(), 1e-12, "After storage, the next iterate")


def weights_are_positive(learner: Learner, draw: st.DrawFn) -> None:
    t = draw(st.integers(1, 4) | st.integers(1, 10**9))
    require(0 < learner.weight(t) < math.inf, f"weight({t}) is {learner.weight(t)}.")


def honors_rank(learner: Learner, draw: st.DrawFn) -> None:
    setup, stream = _wide_run(draw)
    for B in map(learner.iterate, _states(learner, setup, stream)):
        columns = B.F.shape[1]
        require(columns <= (setup.rank or 0), f"With rank={setup.rank}, F has {columns} columns.")


def state_is_thin(learner: Learner, draw: st.DrawFn) -> None:
    """Under a rank, memory is O(d·rank): nothing is d×d, and nothing grows with the stream."""
    setup, stream = _wide_run(draw)
    limit = 16 * setup.d * (setup.rank or 0)
    for state in _states(learner, setup, stream):
        size = sum(array.size for array in flatten(state, "state").values())
        require(size <= limit, f"The state holds {size} numbers, above 16·d·rank = {limit}.")


def follows_the_gradients(learner: Learner, draw: st.DrawFn) -> None:
    _require_follows(learner, draw, np.ones((1, 1)))


def follows_every_column(learner: Learner, draw: st.DrawFn) -> None:
    _require_follows(learner, draw, np.eye(3)[[draw(st.integers(0, 2))]])


def _require_follows(learner: Learner, draw: st.DrawFn, columns: Array) -> None:
    """When every task uses the direction v, B must come to put most of its weight there."""
    v = np.array(draw(st.sampled_from([(0.6, -0.8, 0.0), (0.0, 0.0, 1.0), (2 / 7, 3 / 7, 6 / 7)])))
    # The paper's steps are made for gradients of norm 2/λ.
    G = math.sqrt(2) * v[:, None] * columns
    *_, last = _states(learner, _setup(3, None), [G] * _STEPS)
    weight = v @ learner.iterate(last).matrix() @ v
    require(weight > 0.6, f"After {_STEPS} equal gradients, their direction has weight {weight}.")


def _setup(d: int, rank: int | None) -> Setup:
    return Setup(d, 1.0, rank, _STEPS, component("oracle", "dense"), 0)


def _run(learner: Learner, draw: st.DrawFn) -> tuple[Setup, list[Array]]:
    setup = _setup(draw(st.integers(1, 5)), draw(st.none() | st.integers(1, 6)))
    factors = gradients(setup.d, 3 if learner.batched else 1)
    return setup, draw(st.lists(factors, min_size=1, max_size=5))


def _wide_run(draw: st.DrawFn) -> tuple[Setup, Iterable[Array]]:
    setup = _setup(100, draw(st.integers(1, 3)))
    return setup, np.random.default_rng(0).standard_normal((_STEPS, setup.d, 1))


def _states(learner: Learner, setup: Setup, stream: Iterable[Array]) -> Iterator[Any]:
    yield (state := learner.start(setup))
    for G in stream:
        yield (state := learner.step(state, G, setup))


def _require_same(state: Any, expected: Any, when: str) -> None:
    arrays = flatten(state, "state")
    for name, array in flatten(expected, "state").items():
        require(np.array_equal(arrays[name], array), f"{when} {name} differs.")
