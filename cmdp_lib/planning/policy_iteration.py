"""Planning without constraints, with a discount or for the long-run average, by policy iteration.

The average uses Howard's multichain form: first move towards classes of higher gain, and when no
action does, improve the bias among the actions that keep the gain. This file works in plain floats,
and measures what their rounding could hide. `near_ties` goes on where that matters.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains.chain import Chain
from cmdp_lib.chains.elimination import Elimination
from cmdp_lib.chains.results import Values
from cmdp_lib.model import CMDP
from cmdp_lib.planning import improvement
from cmdp_lib.planning.columns import Column
from cmdp_lib.planning.menu import Menu
from cmdp_lib.planning.recurrence import EndComponents, end_components

MOST_SWEEPS = 60
PATIENCE = 10  # plain rounds, before enormous values are left to the exact ones
LARGE_ENDS = 0.1  # the share of pairs in end components, from which gain and bias improve together


class Comparison(NamedTuple):
    """How each pair compares with the present one in its state."""

    margin: Array  # [pair] by which it is surely better
    worse: Array  # [pair] whether it is surely worse
    hidden: float  # the largest advantage that rounding could hide


class PolicyIteration:
    """An oracle whose policies are arrays [s], of places in each state's menu.

    Each search starts from the policy, ``rows`` [s], with which the last one ended.

    Attributes
    ----------
    prices, reward : [1 + j], [pair]
        Those of the present search.
    values, surest : Values
        Those of the last step, and those that left the least ``doubt``.
    doubt : float
        The most that rounding in the bias could hide from this search.
    by_gain : Comparison or None
        The last step's, unless all states had the same gain.
    """

    def __init__(self, model: CMDP) -> None:
        self.model, self.menu, self.discount = model, Menu(model), model.step_discount
        menu = self.menu
        self.barred = np.zeros(len(menu.pairs))  # -inf at pairs that may not be taken
        self.layout = improvement.layout(menu)
        # Sweeps that always ended in one direction could hold the same states back every time.
        self.more_sweeps = cycle([3, 2])
        self.rows = self._first_policy()
        self.chain = Chain(menu.moves.take(self.rows), self.discount, menu.initial)
        self.values = self.surest = Values(*np.zeros((2, len(self.rows))))

    def best(self, prices: Array, tolerance: float) -> Column:
        """See `Oracle`. With an infinite ``tolerance``, the last policy is improved just once."""
        self.prices, self.reward, self.doubt = prices, self.menu.priced(prices)[0], np.inf
        if tolerance == np.inf:
            self._follow(self._improved(rough=True))
            return self._column(np.inf)
        self._iterate(self._improved)
        return self._column(self.doubt if self.doubt < np.inf else 0.0)

    def bounding_values(self, prices: Array) -> Values:
        """The last search's values that left the least doubt, with the menu's offset put back."""
        gain, bias = self.surest
        return Values(gain + prices @ self.menu.offset / self.model.duration, bias)

    def chain_of(self, rows: Array, reachable_only: bool = False) -> Chain:
        """A policy's chain, solved as the last one was."""
        given = self.menu.moves.take(rows), self.discount, self.menu.initial
        return Chain(*given, reachable_only=reachable_only, like=self.chain)

    def _first_policy(self) -> Array:
        """The best action for one step's reward."""
        return self.menu.least(-self.menu.signals[0, :, 0])

    def _iterate(self, improved: Callable[[], Array]) -> bool:
        """Return whether it ended with nothing to improve. Rounding could make it cycle instead."""
        seen = {hash(self.rows.tobytes())}
        while (key := hash((rows := improved()).tobytes())) not in seen and self._follow(rows):
            seen.add(key)
            if improved == self._improved and len(seen) > PATIENCE and self._swamped():
                return False
        return np.array_equal(rows, self.rows)

    def _swamped(self) -> bool:
        """Whether rounding in the bias outweighs the rewards. Plain rounds then only crawl."""
        return improvement.BLUR * np.ptp(self.values.bias) > np.abs(self.reward[self.rows]).max()

    def _follow(self, rows: Array) -> bool:
        """Change the policy, and say whether the iteration may go on."""
        if (rows != self.rows).any():
            self.rows, self.chain = rows, self.chain_of(rows)
        return True

    def _improved(self, rough: bool = False) -> Array:
        """One step of improvement."""
        gain, self.by_gain = self._evaluate(rough).gain, None
        if gain.min() == gain.max():
            return self._improved_bias(self.barred)
        self.by_gain = margin, worse, _ = self._compare(self.barred, Values(0 * gain, gain))
        if not margin.max() > 0:
            return self._improved_bias(self._keeping_gain(worse))
        rows = self._switched(margin)
        if rough and LARGE_ENDS < self.ends.pairs.mean() < 1:  # or the two would take many turns
            return np.where(rows != self.rows, rows, self._improved_bias(self._keeping_gain(worse)))
        return rows

    def _improved_bias(self, barred: Array) -> Array:
        margin, _, hidden = self._compare(self.reward + barred, self.values)
        doubt = hidden * self.model.duration if hidden else 0.0  # the duration can be infinite
        if doubt <= self.doubt:
            self.doubt, self.surest = doubt, self.values
        return self._switched(margin) if margin.max() > 0 else self.rows

    def _evaluate(self, rough: bool = False) -> Values:
        """With a discount, the start's value goes into the gain, so the bias keeps its digits."""
        earned = self.reward[self.rows]
        level = (1 - self.discount) * self.chain.occupancy.visits @ earned
        gain, bias = self.chain.values(earned - level, rough)
        self.values = Values(gain + level, bias)
        return self.values

    def _compare(self, reward: Array, values: Values) -> Comparison:
        margin, worse = np.empty(len(reward)), np.empty(len(reward), bool)
        given = *self.menu.moves, self.discount, self.menu.first, self.rows
        hidden = improvement.advantages(*given, reward, *values, margin, worse)
        return Comparison(margin, worse, hidden)

    def _keeping_gain(self, worse: Array) -> Array:
        """Bar the ``worse`` pairs, and those that cannot recur: a hidden loss there can add up."""
        return np.where(worse | ~self.ends.pairs, -np.inf, 0.0)

    @cached_property
    def ends(self) -> EndComponents:
        """The model's end components."""
        return end_components(self.menu)

    def _switched(self, margin: Array) -> Array:
        menu, rows, solver, sweeps = self.menu, self.rows.copy(), self.chain.solver, 0
        if isinstance(solver, Elimination):  # as much work as the next policy's chain will take
            sweeps = min(int(solver.effort / len(menu.moves.probs) / 2), MOST_SWEEPS)
            sweeps += next(self.more_sweeps)
        margin[rows] = 0.0
        given = *menu.moves, self.discount, menu.first, rows
        improvement.switch(*given, margin, *self.layout, sweeps, np.zeros(len(rows)))
        return rows

    def _column(self, doubt: float) -> Column:
        occupancy = self.chain.occupancy
        time = occupancy.shares if self.model.criterion == "average" else occupancy.visits
        totals, sizes = self._totals(self.rows, time)
        actions = (self.rows - self.menu.first[:-1]).astype(self.menu.action_type)
        return Column(totals, self.prices @ totals + doubt, actions, sizes)

    def _totals(self, rows: Array, time: Array) -> tuple[Array, Array]:
        visited = np.flatnonzero(time > 0)
        time, signals = time[visited], self.menu.signals[0, rows[visited]]
        return time @ signals, time @ np.abs(signals)
