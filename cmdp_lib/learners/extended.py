"""The extended programme: the best policy and the best plausible transitions, chosen together.

With flows z(s, a, s') >= 0 that balance, and x(s, a) = sum over s' of z(s, a, s'), it is

    maximise x . reward,  such that  x . cost_j <= budget_j  and  lower x <= z <= upper x.

That has S times the variables of an ordinary CMDP. But once the budgets are priced, it is dynamic
programming in which each pair also picks its transitions: every successor gets its lower limit, and
the rest goes to the most valuable first. That is the oracle here, for `ColumnGeneration`.
"""

from typing import Any, NamedTuple

import numpy as np

from cmdp_lib._base.arrays import in_proportion
from cmdp_lib._base.jit import compiled
from cmdp_lib.learners.protocol import Floats, Integers
from cmdp_lib.planning.columns import Column, ColumnGeneration

RESTART = 1e-7  # in the long run, the chance of a jump to any state: it leaves one recurrent class
CONVERGED = 1e-8  # policy iteration stops at a gain below this share of the priced signals' range
MAX_ROUNDS = 100  # or after so many rounds, since rounding can keep it turning between equals


class Plan(NamedTuple):
    """The solution of an extended programme."""

    policy: Floats  # [h, s, a], or [s, a] in the long run
    totals: Floats  # [1 + j] the reward and costs that it hopes for
    feasible: bool  # if not, the budgets were relaxed


class Extended(NamedTuple):
    """A CMDP whose transitions may be any within limits. The first axes have 1 or H layers."""

    lower: Floats  # [layer, s, a, s']
    upper: Floats  # [layer, s, a, s']
    signals: Floats  # [layer, s, a, 1 + j]
    available: np.ndarray  # [s, a]
    horizon: int | None = None  # with None, the best stationary occupancy, wherever it lies
    initial: Any = None  # [s]

    def solve(self, budgets: Floats, slack: Floats | float = 0.0) -> Plan:
        """The optimum within ``budgets``, or else within their least relaxation plus ``slack``."""
        spans = np.ptp(self.signals[:, self.available, 1:], axis=(0, 1))
        search = ColumnGeneration(self, budgets, np.where(spans > 0, spans, 1))
        feasible = search.meet_budgets() is None
        if not feasible:
            search.loosen(slack + np.zeros(len(budgets)))
        blend = search.maximise()
        visits = np.tensordot(blend.weights, [column.policy for column in blend.columns], 1)
        policy = in_proportion(visits, self.available)
        return Plan(policy if self.horizon else policy[0], blend.totals, feasible)

    def best(self, prices: Floats, tolerance: float = 0.0) -> Column:
        """The occupancy [h, s, a] with the most ``prices @ totals``. See `columns.Oracle`."""
        gains = np.where(self.available, self.signals @ prices, -np.inf)
        if self.horizon:
            visits = _backward_induction(self.lower, self.upper, gains, self.horizon, self.initial)
        else:
            visits = _policy_iteration(self.lower[0], self.upper[0], gains[0])[None]
        terms = (visits[..., None] * self.signals).reshape(-1, len(prices))
        totals = terms.sum(axis=0)
        return Column(totals, prices @ totals, visits, np.abs(terms).sum(axis=0))


@compiled
def backup(
    lower: Floats, upper: Floats, gains: Floats, later: Floats
) -> tuple[Floats, Integers, Floats]:
    """Each state's value [s], best action [s] and its row [s, s'], given ``later`` values [s']."""
    S, A = gains.shape
    values, actions, rows = np.full(S, -np.inf), np.zeros(S, np.int64), np.zeros((S, S))
    order, row = np.argsort(-later), np.zeros(S)
    for s in range(S):
        for a in range(A):
            spare, value = 1 - lower[s, a].sum(), gains[s, a]
            for y in order:
                extra = max(0.0, min(spare, upper[s, a, y] - lower[s, a, y]))
                row[y], spare = lower[s, a, y] + extra, spare - extra
                value += row[y] * later[y]
            if value > values[s]:
                values[s], actions[s] = value, a
                for y in range(S):
                    rows[s, y] = row[y]
    return values, actions, rows


@compiled
def _backward_induction(
    lower: Floats, upper: Floats, gains: Floats, horizon: int, initial: Floats
) -> Floats:
    S, A = gains.shape[1:]
    values, choices = np.zeros(S), []
    for step in range(horizon - 1, -1, -1):
        layer = step % len(lower)
        values, actions, rows = backup(lower[layer], upper[layer], gains[layer], values)
        choices.append((actions, rows))
    visits, law = np.zeros((horizon, S, A)), initial
    for step in range(horizon):
        (actions, rows), following = choices.pop(), np.zeros(S)
        for s in range(S):
            visits[step, s, actions[s]] = law[s]
            for y in range(S):
                following[y] += law[s] * rows[s, y]
        law = following
    return visits


def _policy_iteration(lower: Floats, upper: Floats, gains: Floats) -> Floats:
    S = len(gains)
    tolerance = CONVERGED * np.ptp(gains[gains > -np.inf])
    _, actions, rows = backup(lower, upper, gains, gains.max(axis=1))
    for _ in range(MAX_ROUNDS):
        # Solving with this gives the relative values, and with its transpose the stationary law.
        system, chosen = np.eye(S) - (1 - RESTART) * (rows - 1 / S), actions
        later = (1 - RESTART) * np.linalg.solve(system, gains[range(S), chosen])
        kept = gains[range(S), chosen] + rows @ later
        values, actions, rows = backup(lower, upper, gains, later)
        if (values - kept).max() <= tolerance + 1e-14 * np.abs(later).max():
            break
    law = np.linalg.solve(system.T, np.full(S, 1 / S)).clip(0)
    return np.eye(gains.shape[1])[chosen] * law[:, None] / law.sum()
