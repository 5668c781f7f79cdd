"""`solve`: the constrained optimum, with the proof that it is one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.arrays import in_proportion
from cmdp_lib.model import CMDP, require_model
from cmdp_lib.planning import highs
from cmdp_lib.planning.checks import GAP, OVERSPEND, UNDERFLOW, Totals, cannot_be_beaten
from cmdp_lib.planning.columns import Blend, Column, ColumnGeneration, Unbounded
from cmdp_lib.planning.evaluation import Evaluation, NeverSettles, Play, play
from cmdp_lib.planning.horizon import BackwardInduction, HorizonPlay
from cmdp_lib.planning.mixture import Mixture
from cmdp_lib.planning.near_ties import CarefulIteration
from cmdp_lib.planning.policy_iteration import PolicyIteration
from cmdp_lib.planning.proposals import proposals
from cmdp_lib.planning.settling import Settling

ROUNDING = 1e-12  # of a total, beside its terms
MAX_COSTS = 200
UNDECIDED = (
    "The answer cannot be certified in double precision. Look for probabilities, rewards or costs "
    "that are very many orders of magnitude apart, and round the negligible ones to 0."
)

Planner = BackwardInduction | PolicyIteration


class Infeasible(ValueError):
    """No policy meets all the budgets.

    Attributes
    ----------
    relaxation : array [j]
        The least increase that makes the budgets feasible. Where it can be shared out in several
        ways, it has the least sum as shares of the budgets. A budget of 0 is measured by its cost's
        median entry that is not 0.
    conflict : tuple of int
        The indices of budgets that cannot be met together.
    """

    def __init__(self, message: str, relaxation: np.ndarray, conflict: tuple[int, ...]):
        super().__init__(message)
        self.relaxation, self.conflict = relaxation, conflict

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.relaxation, self.conflict)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Evaluation):
    """An optimal policy: all that an :class:`Evaluation` holds, and the proof of optimality.

    Attributes
    ----------
    multipliers : array [j]
        The value gained per unit of each budget. At a kink, a number between the two slopes.
    gap : float
        No policy within the budgets earns more than ``value + gap``, up to rounding.
    """

    multipliers: np.ndarray
    gap: float

    def _summary(self) -> tuple[str, list[list[Any]]]:
        _, rows = super()._summary()
        for row, multiplier in zip(rows, ["multiplier", "", *self.multipliers], strict=True):
            row.append(multiplier)
        mixed = not self.model.horizon and isinstance(self.policy, Mixture)
        kind = "mixture of policies" if mixed else "policy"
        return f"Optimal {kind}: {self.model.describe_criterion()}", rows


def solve(model: CMDP) -> Solution:
    """Find the policy with the most reward among those that meet the budgets.

    The policy is an array of probabilities, [h, s, a] with a horizon and [s, a] otherwise. For the
    long-run average and ``discount=1`` it is a :class:`Mixture` if the stationary policy with the
    optimal occupancy misses the optimum. The value and costs are those of that policy, evaluated.

    What is *at stake* in a signal is the policy's total of its absolute values. ``gap`` is at most
    1e-8 of the reward's stake, and no cost passes its budget by more than 1e-9 of its own.

    Raises
    ------
    Infeasible
        If no policy meets the budgets. It holds the least ``relaxation`` that would do.
    ArithmeticError
        If double precision cannot give those guarantees.

    Examples
    --------
    >>> model = CMDP([[[1], [1]]], reward=[[0, 4]], costs=[[0, 1]], budgets=0.25)
    >>> best = solve(model)
    >>> best.value, best.policy.tolist(), best.multipliers.tolist()
    (1.0, [[0.75, 0.25]], [4.0])
    """
    require_model(model)
    oracle = oracle_for(model)
    if highs.suits(model) and (solution := _by_highs(oracle)):
        return solution
    search = within_budgets(oracle, model.budgets)
    blend = maximise(search, oracle)
    if not _turns_on_rounding(blend) and (solution := _first_certified(oracle, blend)):
        return solution
    search.loosen(OVERSPEND / 100 * blend.sizes[1:])  # at the very edge, a little room settles it
    for each in maximise(search, oracle), blend:  # or else the first answer will have to do
        if solution := _first_certified(oracle, each):
            return solution
    raise ArithmeticError(UNDECIDED)


def oracle_for(model: CMDP) -> Planner:
    """The planner without constraints for a model's criterion."""
    if model.n_costs > MAX_COSTS:
        raise ValueError(f"The model has {model.n_costs:,} costs, and the limit is {MAX_COSTS}.")
    if model.horizon:
        return BackwardInduction(model)
    return Settling(model) if model.criterion == "total" else CarefulIteration(model)


def within_budgets(oracle: Planner, budgets: Array) -> ColumnGeneration:
    """Start a search that has met the budgets, or raise `Infeasible`."""
    menu, units = oracle.menu, np.abs(budgets)
    for j in np.flatnonzero(units < UNDERFLOW):
        entries = menu.magnitudes[..., 1 + j]
        entries = np.sort(entries[entries > 0])
        units[j] = entries[len(entries) // 2] if len(entries) else 1.0
    search = ColumnGeneration(oracle, budgets - menu.offset[1:], units, np.abs(menu.offset[1:]))
    if nearest := search.meet_budgets():
        raise _infeasible(oracle, nearest, budgets)
    return search


def maximise(search: ColumnGeneration, oracle: Planner, aim: Array | None = None) -> Blend:
    """`ColumnGeneration.maximise`, with an unbounded optimum put in the model's words."""
    try:
        return search.maximise(aim)
    except Unbounded as error:
        state = oracle.model.states[error.args[0].policy[1].argmax()]
        raise ValueError(
            f"The total is unbounded: a loop through state {state} pays each time round, and no "
            "budget limits it. Give it a cost with a budget, or use a discount below 1. A frontier "
            "that rises for ever needs between=."
        ) from None


def verified(oracle: Planner, blend: Blend) -> Totals:
    """Return a blend's totals, once some policy has been seen to have them."""
    totals = blend.totals + oracle.menu.offset
    for played in _plays(oracle, blend):
        found, stakes = played.totals
        if (np.abs(found - totals) <= OVERSPEND * stakes + UNDERFLOW).all():
            return Totals(totals, stakes)
    raise ArithmeticError(UNDECIDED)


def _turns_on_rounding(blend: Blend) -> bool:
    """Whether the multipliers are so large that the costs' last digits decide the value."""
    reward = max(column.sizes[0] for column in blend.columns if column.sizes is not None)
    return bool(ROUNDING * -blend.prices[1:] @ blend.sizes[1:] > GAP * reward)


def _plays(oracle: Planner, blend: Blend) -> Iterator[Play]:
    if isinstance(oracle, BackwardInduction):
        yield HorizonPlay(oracle, blend)
    elif not blend.best.loop:
        for policy in proposals(oracle, blend):
            try:
                yield play(oracle.model, policy)
            except NeverSettles:
                continue


def _first_certified(oracle: Planner, blend: Blend) -> Solution | None:
    for played in _plays(oracle, blend):
        if solution := _certified(oracle, played, blend.prices, blend.best):
            return solution
    return None


def _by_highs(oracle: Planner) -> Solution | None:
    model = oracle.model
    if not (found := highs.solve_programme(model)):
        return None
    best = oracle.best(found.prices, 0.0)
    if isinstance(oracle, BackwardInduction):
        greedy = oracle.greedy(found.prices)
    else:
        greedy = oracle.menu.pairs[oracle.rows] % model.n_actions
    policy = in_proportion(found.occupancy, greedy[..., None] == np.arange(model.n_actions))
    return _certified(oracle, play(model, policy), found.prices, best)


def _certified(oracle: Planner, played: Play, prices: Array, best: Column) -> Solution | None:
    """Return the solution if it keeps the budgets and comes close enough to the dual bound."""
    model, offset, multipliers = oracle.model, oracle.menu.offset, np.abs(prices[1:])
    totals, stakes = played.totals
    limits = np.where(multipliers > 0, model.budgets - offset[1:], 0)
    gap = max(best.bound + multipliers @ limits + offset[0] - totals[0], 0.0)
    rounding = ROUNDING * (multipliers @ stakes[1:] + np.abs(prices) @ best.sizes / 10) + UNDERFLOW
    kept = totals[1:] <= model.budgets + OVERSPEND * stakes[1:] + UNDERFLOW
    if kept.all() and gap <= GAP * stakes[0] + rounding:
        return Solution(model, played, multipliers, float(gap))
    return None


def _infeasible(oracle: Planner, nearest: Blend, budgets: Array) -> Infeasible:
    """Verify that the nearest blend has its costs, and that no policy is nearer. Say so."""
    model, prices, menu = oracle.model, nearest.prices, oracle.menu
    gain = bias = np.zeros(0)
    counted = model.available
    if isinstance(oracle, PolicyIteration):
        gain, bias = oracle.bounding_values(prices)
        if model.criterion == "average":  # only what can recur earns an average
            counted = menu.table(oracle.ends.pairs) > 0
    conflict = np.flatnonzero(prices[1:])
    cannot_be_beaten(model, prices, gain, bias, counted, prices[1 + conflict] @ budgets[conflict])
    verified(oracle, nearest)

    least = nearest.totals[1:] + menu.offset[1:]
    names, relaxation = model.cost_names, np.zeros(len(budgets))
    relaxation[conflict] = (least - budgets)[conflict]
    relaxation *= relaxation > ROUNDING / 10 * nearest.sizes[1:]
    short = (relaxation > 0) & (budgets + relaxation < least)  # by rounding
    relaxation[short] = np.nextafter(relaxation[short], np.inf)
    listed = " and ".join(f"{names[j]!r} <= {budgets[j]:.12g}" for j in conflict)
    if len(conflict) == 1:
        advice = f": the least possible cost is {least[conflict[0]]:.12g}"
    else:
        raised = (f"{names[j]!r} to {least[j]:.12g}" for j in conflict if relaxation[j] > 0)
        advice = f" together. The least relaxation raises the budget of {' and of '.join(raised)}"
    return Infeasible(f"No policy meets {listed}{advice}.", relaxation, tuple(conflict.tolist()))
