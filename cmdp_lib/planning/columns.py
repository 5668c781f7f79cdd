"""Column generation: the best mixture of policies within budgets, given an unconstrained planner.

The totals (reward, costs) that policies can reach form a polytope. A small linear programme finds
the best mixture of the corners known so far, and prices the budgets. An *oracle* then finds a
policy that is better at those prices, or shows by duality that there is none.

Every tolerance is a share of what is at stake: a budget, or a mixture's own totals of absolute
values. So an entry that no good policy uses cannot loosen it.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.planning.checks import UNDERFLOW
from cmdp_lib.planning.simplex import Vertex, simplex

NOISE = 1e-13  # two totals that are this close, beside their terms, are the same
WORTHWHILE = 1e-12  # the least gain for which the search goes on
NEGLIGIBLE = 1e-10  # a policy with so little weight and effect is left out of a mixture
LENIENCE = 4e-10  # how far the least possible cost may pass a budget that counts as met


class Column(NamedTuple):
    """One policy, as an oracle reports it."""

    totals: Array  # [1 + j] its reward and costs
    bound: float  # no policy's ``prices @ totals`` is higher; inf if that is not known
    policy: Any  # whatever the oracle's owner needs in order to play it
    sizes: Array | None = None  # [1 + j] the totals of absolute values, if terms can cancel
    loop: bool = False  # a loop that can be added any number of times, and not a whole policy


class Oracle(Protocol):
    def best(self, prices: Array, tolerance: float) -> Column:
        """Maximise ``prices @ totals``. If ``tolerance`` is inf, any good policy will do."""


class Blend(NamedTuple):
    """A mixture of columns, with the evidence that no other is better."""

    columns: list[Column]
    weights: Array  # they sum to 1, apart from those of loops
    totals: Array  # [1 + j]
    sizes: Array  # [1 + j]
    prices: Array  # [1 + j] the aim, less each budget's multiplier
    best: Column  # the oracle's answer to those prices


class Unbounded(ValueError):
    """A loop, the only argument, gains without limit."""


class ColumnGeneration:
    """Call `meet_budgets`, and then `maximise` with any number of aims.

    Parameters
    ----------
    oracle : Oracle
    budgets : array [j]
        ``np.inf`` sets no limit.
    units : array [j], optional
        In which to add up overspends of different budgets. By default 1.
    offsets : array [j], optional
        Constants that were taken off the costs and the budgets, and left their rounding behind.
    """

    def __init__(
        self,
        oracle: Oracle,
        budgets: Array,
        units: Array | None = None,
        offsets: Array | float = 0.0,
    ) -> None:
        self.rounding = 10 * NOISE * np.abs(offsets)
        self.oracle, self.limits = oracle, np.array(budgets, float)
        self.bounded = np.flatnonzero(self.limits < np.inf)  # the costs that have a row
        self.units = (np.ones(len(budgets)) if units is None else units)[self.bounded]
        self.reward_only = np.eye(1, 1 + len(budgets))[0]
        self.columns: list[Column] = []
        self.totals = self.sizes = np.zeros((0, 1 + len(budgets)))
        # The programme's columns are a slack and an overspend for each row, and then the policies.
        slacks = np.eye(1 + len(self.bounded))[:, 1:]
        self.matrix, self.first = np.hstack([slacks, -slacks]), 2 * len(self.bounded)
        self.norms = np.zeros(0)  # by which each policy's column is divided
        self._add(oracle.best(self.reward_only, np.inf))
        if self.columns[0].loop:  # at no prices no loop pays, which gives a policy to start from
            self._add(oracle.best(0 * self.reward_only, np.inf))
        self._start_from(self.matrix.shape[1] - 1)

    def maximise(self, aim: Array | None = None) -> Blend:
        """Maximise ``aim @ totals``, by default the reward. An aim of 0 minimises the overspend."""
        aim = self.reward_only if aim is None else aim
        weights, prices = self._mix(aim)
        # With several budgets the prices swing wildly, so it pays to look first at a point between
        # them and the best so far. Only an exact look at the prices themselves can end the search.
        damping = min(max(len(self.bounded) - 1, 0) / 4, 0.6)
        centre, exact = prices, False
        while prices.any():
            asked = prices if exact else prices + damping * (centre - prices)
            stake = np.abs(aim if aim.any() else prices) @ (weights @ self.sizes)
            column = self.oracle.best(asked, LENIENCE * stake if exact else np.inf)
            if damping and self._dual(aim, asked, column) <= self._dual(aim, centre, column):
                centre = asked
            if self._improves(column, weights, prices):
                self._add(column)
                weights, prices = self._mix(aim)
                if self.matrix.shape[1] - 1 in self.vertex.basis:
                    exact = False
                    continue
            if exact or (column.bound < np.inf and not damping):
                return self._blend(weights, prices, column)
            exact = True
        return self._blend(weights, prices, self.columns[-1])  # at no prices, any policy is best

    def meet_budgets(self) -> Blend | None:
        """Find a mixture within the budgets, and return None.

        If there is none, return the nearest, whose prices prove it, and raise the limits to its
        costs. `maximise` then works within that least relaxation.
        """
        if not self._overspends().any():
            return None
        budgets, nearest = self.limits.copy(), self.maximise(0 * self.reward_only)
        tolerance = LENIENCE * nearest.sizes[1:] + self.rounding
        over = np.maximum(nearest.totals[1:] - budgets, 0)
        if not (over <= tolerance).all() and nearest.prices[1:] @ (over - tolerance) >= 0:
            # The excess fell on one budget, but might be within tolerance if shared out.
            self._set_limits(budgets + tolerance)
            nearest, tolerance = self.maximise(0 * self.reward_only), 1.01 * tolerance
        self.loosen(np.maximum(nearest.totals[1:] - self.limits, 0))
        return None if (nearest.totals[1:] <= budgets + tolerance).all() else nearest

    def loosen(self, amounts: Array) -> None:
        """Raise the limits by ``amounts`` [j]. Some known mixture must then be within them."""
        if amounts.any():
            self._set_limits(self.limits + amounts)
            self._mix(0 * self.reward_only)
        # Any overspend that is left in the basis is 0, so its slack can stand in.
        self.vertex.basis[self._overspends()] -= len(self.bounded)

    def _set_limits(self, limits: Array) -> None:
        self.limits = limits
        entries = np.transpose(list(map(self._entries, self.columns, self.totals, self.sizes)))
        self.norms = np.abs(entries).max(axis=0, initial=UNDERFLOW)
        self.matrix[:, self.first :] = entries / self.norms
        self._start_from(self.vertex.basis[self.matrix[0, self.vertex.basis].argmax()])

    def _start_from(self, k: int) -> None:
        """Make a basis of the programme's column k, and each row's slack or overspend."""
        over = self.matrix[1:, k] > 0
        basis = np.append(k, np.arange(len(over)) + len(over) * over)
        self.vertex = Vertex(basis, np.append(1, np.abs(self.matrix[1:, k])) / self.matrix[0, k])

    def _overspends(self) -> Array:
        """Mark the places in the basis that hold an overspend."""
        return (len(self.bounded) <= self.vertex.basis) & (self.vertex.basis < self.first)

    def _add(self, column: Column) -> None:
        totals = column.totals * (np.abs(column.totals) > UNDERFLOW)
        sizes = np.abs(totals) if column.sizes is None else column.sizes
        entries = self._entries(column, totals, sizes)
        norm = np.abs(entries).max(initial=UNDERFLOW)
        self.columns.append(column)
        self.totals = np.concatenate([self.totals, totals[None]])
        self.sizes = np.concatenate([self.sizes, sizes[None]])
        self.norms = np.concatenate([self.norms, [norm]])
        self.matrix = np.concatenate([self.matrix, entries[:, None] / norm], axis=1)

    def _entries(self, column: Column, totals: Array, sizes: Array) -> Array:
        """A policy's part in the sum of the weights, and then what it spends over each limit."""
        share, costs = float(not column.loop), 1 + self.bounded
        over = totals[costs] - share * self.limits[self.bounded]
        over[np.abs(over) <= NOISE * sizes[costs]] = 0.0
        return np.concatenate([[share], over / self.units])

    def _mix(self, aim: Array) -> tuple[Array, Array]:
        """Solve the programme. Return the weight of each known column, and the prices."""
        rows = len(self.bounded)
        profit = np.zeros(self.matrix.shape[1])
        profit[rows : self.first] = -np.inf if aim.any() else -1.0
        profit[self.first :] = self.totals @ aim / self.norms
        self.vertex, duals, unblocked = simplex(self.matrix, profit, self.vertex)
        if unblocked is not None:
            for k in (unblocked, *self.vertex.basis):
                if k >= self.first and self.columns[k - self.first].loop:
                    raise Unbounded(self.columns[k - self.first])
        weights, prices = np.zeros(len(profit)), aim.copy()
        weights[self.vertex.basis] = self.vertex.weights
        prices[1 + self.bounded] -= np.maximum(duals[1:], 0) / self.units
        return weights[self.first :] / self.norms, prices

    def _improves(self, column: Column, weights: Array, prices: Array) -> bool:
        if column.loop:
            return bool(prices @ column.totals > 0)
        gain = prices @ (column.totals - weights @ self.totals)
        return bool(gain > WORTHWHILE * np.abs(prices) @ (weights @ self.sizes))

    def _dual(self, aim: Array, prices: Array, column: Column) -> float:
        """Estimate the Lagrangian at these prices, from the known columns and a new one."""
        multipliers = (aim - prices)[1 + self.bounded]
        worth = (self.totals @ prices).max(initial=column.totals @ prices)
        return worth + multipliers @ self.limits[self.bounded]

    def _blend(self, weights: Array, prices: Array, best: Column) -> Blend:
        for k in np.flatnonzero((weights > 0) & (weights < NEGLIGIBLE)):
            # Rounding, or a forbidden action, leaves such traces. A rare event's budget needs them.
            rest = np.where(np.arange(len(weights)) == k, 0.0, weights)
            before, after, sizes = weights @ self.totals, rest @ self.totals, rest @ self.sizes
            within = after[1:] <= np.maximum(before[1:], self.limits) + NOISE * sizes[1:]
            if within.all() and before[0] - after[0] <= NEGLIGIBLE * sizes[0]:
                weights = rest
        used = np.flatnonzero(weights)
        columns = [self.columns[k] for k in used]
        weights = weights / weights[used[[not column.loop for column in columns]]].sum()
        totals, sizes = weights @ self.totals, weights @ self.sizes
        return Blend(columns, weights[used], totals, sizes, prices, best)
