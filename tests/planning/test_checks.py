"""The checks reject wrong answers, and each fallback is there when it is needed."""

import signal
import threading

import numpy as np
import pytest
import structured
from planning_reference import occupancy_lp, random_model
from pytest import approx

import cmdp_lib as cmdp
from cmdp_lib.planning import checks, columns, highs, solver


def queue(**criterion):
    data = structured.birth_death(np.random.default_rng(0), 12)
    available = np.ones((12, 3), bool)
    available[0, 2] = False
    model = cmdp.CMDP(**data, budgets=0, available=available, **criterion)
    return model.replace(budgets=0.15 * model.duration)


def moved(occupancy, source, target):
    """Move a millionth of one pair's occupancy to another pair."""
    occupancy, amount = occupancy.copy(), occupancy[(..., *source)] * 1e-6
    occupancy[(..., *source)] -= amount
    occupancy[(..., *target)] += amount
    return occupancy


@pytest.mark.parametrize("criterion", [{}, {"discount": 0.9}, {"horizon": 30}], ids=str)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: 0 * x,
        lambda x: -x,
        lambda x: x * 1.000001,
        lambda x: np.where(x == x.max(), np.nan, x),
        lambda x: np.where(x == x.max(), np.inf, x),
        lambda x: moved(x, (0, 0), (5, 0)),
        lambda x: moved(x, (0, 0), (0, 2)),
    ],
)
def test_the_audit_rejects_a_spoilt_occupancy(criterion, spoil):
    best = cmdp.solve(queue(**criterion))
    occupancy = best.occupancy.reshape(-1, 12, 3)
    assert checks.audit(best.model, [occupancy]).signed[0] == approx(best.value)
    with np.errstate(invalid="ignore"), pytest.raises(ArithmeticError, match="failed its check"):
        checks.audit(best.model, [spoil(occupancy)])


@pytest.mark.parametrize("criterion", [{}, {"discount": 0.9}, {"horizon": 30}], ids=str)
def test_a_false_claim_of_infeasibility_is_caught(criterion, monkeypatch):
    def give_up(search):
        first = search.columns[0]
        prices = np.array([0.0, -1.0])
        return columns.Blend([first], np.ones(1), first.totals, first.sizes, prices, first)

    monkeypatch.setattr(columns.ColumnGeneration, "meet_budgets", give_up)
    with pytest.raises(ArithmeticError, match="failed its check"):
        cmdp.solve(queue(**criterion))


@pytest.mark.parametrize("criterion", [{}, {"discount": 0.9}, {"horizon": 30}], ids=str)
def test_a_search_that_stops_short_is_not_certified(criterion, monkeypatch):
    monkeypatch.setattr(columns, "WORTHWHILE", 0.5)
    with pytest.raises(ArithmeticError, match="cannot be certified"):
        cmdp.solve(queue(**criterion))


@pytest.mark.parametrize("criterion", [{}, {"discount": 0.9}, {"horizon": 3}], ids=str)
def test_many_budgets_on_few_states_need_no_search(criterion, monkeypatch):
    model = random_model(np.random.default_rng(2), 20, 4, 12, "dense", **criterion)
    model = model.replace(budgets=model.budgets + 0.15 * model.duration)
    monkeypatch.delattr(solver, "within_budgets")
    assert cmdp.solve(model).value == approx(occupancy_lp(model))


def test_a_wrong_proposal_from_highs_is_dropped(monkeypatch):
    model = random_model(np.random.default_rng(2), 20, 4, 12, "dense")
    model = model.replace(budgets=model.budgets + 0.15)
    uniform = highs.Proposal(1.0 * model.available, np.eye(13)[0])
    monkeypatch.setattr(highs, "solve_programme", lambda model: uniform)
    assert cmdp.solve(model).value == approx(occupancy_lp(model))


def test_ctrl_c_interrupts_a_long_solve(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = structured.build(structured.hazards, 0, 900, {})
    for delay in (0.01, 0.03, 0.1):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
            for _ in range(1000):
                cmdp.solve(model)
