"""Choices whose gain at each step is lost in rounding, and adds up all the same."""

from itertools import product

import numpy as np
import pytest
from planning_reference import SHAPES, brute_force, random_model
from pytest import approx
from structured import arguments, column, relabelled

import cmdp_lib as cmdp
from cmdp_lib.chains.chain import Chain
from cmdp_lib.planning.menu import Menu
from cmdp_lib.planning.recurrence import end_components

LEAKS = [1e-8, 1e-14, 1e-20, 1e-100]


def model_of(rows, initial, budgets=None, **criterion):
    """``rows`` has each state's outcomes, as `CMDP.from_function` wants them."""
    return cmdp.CMDP.from_function(rows.get, initial, budgets, **criterion)


@pytest.mark.parametrize("leak", LEAKS)
def test_a_rare_way_out_beats_staying_at_home(leak):
    rows = {
        "home": [("stay", "home", 1, 0.5), ("go", "door", 1, 0)],
        "door": [("try", "home", 1 - leak, 0.1), ("try", "out", leak, 0.1), ("back", "home", 1, 0)],
        "out": [("stay", "out", 1, 1)],
    }
    assert cmdp.solve(model_of(rows, "home")).value == approx(1)


@pytest.mark.parametrize("criterion", [{}, {"discount": 1}])
@pytest.mark.parametrize(
    ("chance", "rungs"), [*((leak, 1) for leak in LEAKS), (0.1, 16), (0.5, 400)]
)
def test_safe_retries_beat_one_gamble(chance, rungs, criterion):
    prize = 1.0 * bool(criterion)  # paid on winning, or else in each step after
    rows = {
        "start": [("go", "table", 1, 0), ("wait", "start", 1, 0)],
        "table": [
            ("gamble", "start", 0.2, 0),
            ("gamble", "lost", 0.4, 0),
            ("gamble", "won", 0.4, prize),
            ("climb", 1 if rungs > 1 else "won", chance, prize * (rungs == 1)),
            ("climb", "start", 1 - chance, 0),
        ],
        "won": [("stay", "won", 1, 1 - prize)],
        "lost": [("stay", "lost", 1, 0)],
    }
    for rung in range(1, rungs):
        top = rung == rungs - 1
        up = "climb", "won" if top else rung + 1, chance, prize * top
        rows[rung] = [up, ("climb", "start", 1 - chance, 0)]
    assert cmdp.solve(model_of(rows, "start", **criterion)).value == approx(1)


@pytest.mark.parametrize("leak", LEAKS)
def test_a_budget_that_only_a_long_wait_meets_is_feasible(leak):
    rows = {
        0: [("on", 1, 1 - leak, -1, 0), ("on", 2, leak, -1, 0)],
        1: [("pay", 0, 0.5, -0.5, 1), ("pay", 2, 0.5, -0.5, 1), ("wait", 0, 1, -1, 0)],
        2: [("stay", 2, 1, 0, 0)],
    }
    best = cmdp.solve(model_of(rows, 0, {"toll": 0}, discount=1))
    assert best.value == approx(1 - 2 / leak)


def test_chances_too_small_to_see_add_up_over_many_stages():
    n, chance = 300_000, 3e-14
    s, offer = column(n + 2), np.array([0, chance])
    outcomes = [(np.where(s < n, s + 1, s), 1 - offer), (np.where(s < n, n + 1, s), offer)]
    data = arguments(outcomes, np.where(s < n, [0.1, 0], 0.5 * (s - n + 1)))
    best = cmdp.solve(cmdp.CMDP(data["transitions"], data["reward"]))
    assert best.value - 0.5 == approx(n * chance / 2, rel=0.01)


@pytest.mark.parametrize("seed", range(40))
def test_rare_leaks_between_loops_match_exact_fractions(seed):
    rng = np.random.default_rng(seed)
    P = np.eye(5)[rng.integers(3, size=(5, 2))]  # three states in loops, and two that absorb
    P += (rng.random(P.shape) < 0.15) * 10.0 ** -rng.choice([0, 14, 20], P.shape)
    P[3:] = np.eye(5)[3:, None]
    available = np.arange(2) < np.array([[2], [2], [2], [1], [1]])
    reward, costs = rng.integers(1, 5, (2, 5, 2)) / 4
    model = cmdp.CMDP(P / P.sum(axis=2, keepdims=True), reward, costs, 0.7, available=available)
    if (optimum := brute_force(model)) is None:
        with pytest.raises(cmdp.Infeasible):
            cmdp.solve(model)
    else:
        assert cmdp.solve(model).value == approx(optimum, rel=1e-7)


@pytest.fixture
def chains_solved(monkeypatch):
    solved, attempt = [], Chain._next_solver
    monkeypatch.setattr(Chain, "_next_solver", lambda chain: solved.append(1) or attempt(chain))
    return solved


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_states_need_few_more_policies(seed, chains_solved):
    s, up = column(2000), np.array([0, 0.3])
    down = np.array([1, 0.15])
    reward = 0.01 * (s == 0) * (up == 0) + (s == 1999) * (up > 0)
    data = arguments([(s + 1, up), (s - 1, down), (s, 1 - up - down)], reward, up > 0)
    river = cmdp.CMDP(**data, budgets=0.5)
    value, in_order = cmdp.solve(river).value, len(chains_solved)
    assert cmdp.solve(relabelled(river, np.random.default_rng(seed))).value == approx(value)
    assert len(chains_solved) - in_order <= 2 * in_order


def test_a_model_with_several_large_classes_needs_few_policies(chains_solved):
    rng, s = np.random.default_rng(0), column(400)
    first, size = np.where(s < 100, 0, s - s % 100), np.where(s < 100, 400, 100)
    outcomes = [(first + rng.integers(400, size=(400, 8)) % size, 0.25) for _ in range(4)]
    cmdp.solve(cmdp.CMDP(**arguments(outcomes, *rng.random((3, 400, 8))), budgets=[0.4, 0.4]))
    assert len(chains_solved) < 40


@pytest.mark.parametrize("start", [0, 2000, 4000])
def test_a_queue_with_traps_needs_few_policies_from_any_start(start, chains_solved):
    s, rate = column(4001), np.tile([0.1, 0.3, 0.45], 2)
    up = np.repeat([0, 0.55], 3) * (s < 4000)
    data = arguments([(s + 1, up), (s - 1, rate), (s, np.maximum(1 - up - rate, 0))], up, rate**2)
    best = cmdp.solve(cmdp.CMDP(**data, budgets=0.029, initial=start))
    assert best.value == approx(0.1 + 0.2 * (0.029 - 0.01) / (0.09 - 0.01))  # mix two rates
    assert len(chains_solved) < 60


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(6))
def test_end_components_hold_the_pairs_that_some_policy_repeats(seed, shape):
    model = random_model(np.random.default_rng(seed), 6, 2, 0, shape)
    repeated = np.zeros(model.available.shape, bool)
    for actions in map(np.array, product(*map(np.flatnonzero, model.available))):
        reaches = np.linalg.matrix_power(np.eye(6) + model.transitions[range(6), actions], 6) > 0
        recurrent = (reaches <= reaches.T).all(axis=1)
        repeated[recurrent, actions[recurrent]] = True
    menu = Menu(model)
    assert (menu.table(end_components(menu).pairs) == repeated).all()
