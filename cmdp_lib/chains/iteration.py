"""Power iteration, for chains that mix quickly: those are the ones that elimination fills in.

Every state must converge beside its own numbers, so a rare state is as accurate as a common one.
Iteration gives up as soon as its rate shows that it would need more sweeps than it is allowed.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.results import Occupancy, Problem, Values

STEP = 0.9  # below 1, so that periodic chains converge too
PUSH = 0.97  # the same for Gauss-Seidel sweeps, which seldom oscillate
BATCH = 4  # sweeps between looks at the error
ROUND = 6  # batches between looks at its rate
SHARE_ERROR, VALUE_ERROR = 2e-13, 2e-14  # what is left when converged, beside a state's numbers
ROUGH = 0.01  # the share of its error that a rough solution keeps
UNDERFLOW = 1e-290  # a smaller share has too few digits to converge


class PowerIteration:
    """A chain with one recurrent class or a discount. Build one with `attempt`."""

    def __init__(self, problem: Problem, shares: Array, visits: Array, sweeps: float) -> None:
        self.problem, self.shares, self.sweeps = problem, shares, sweeps
        law = shares * (problem.discount == 1)
        self.occupancy = Occupancy(law, visits, law)

    @classmethod
    def attempt(cls, problem: Problem, allowance: float) -> "PowerIteration | None":
        """Find the shares of time, unless that takes over ``allowance`` products.

        All the mass starts in one state. A part that is seldom entered and seldom left then keeps
        growing, and cannot pass for converged.
        """
        if problem.n_classes > 1:
            return None
        waiting, passed = np.zeros((2, len(problem.label)))
        waiting[(problem.initial + 2 * (problem.label >= 0)).argmax()] = 1.0
        sweeps = allowance / len(problem.moves.probs)
        given = *problem.moves, problem.discount, problem.initial, waiting, passed
        if not _converges(lambda: _pass_on(*given), SHARE_ERROR, sweeps):
            return None
        shares = passed / passed.sum()
        if problem.discount < 1:
            return cls(problem, shares, shares / (1 - problem.discount), sweeps)
        visits = mass = problem.initial * (problem.label < 0)
        for _ in range(ROUND * BATCH):  # a transient start is soon left, or suits another method
            if (mass <= SHARE_ERROR * visits).all():
                return cls(problem, shares, visits, sweeps)
            mass = mass @ problem.moves.to_scipy(len(mass)) * (problem.label < 0)
            visits = visits + mass
        return None

    def values(self, reward: Array, guess: Array, rough: bool) -> Values | None:
        """See `Chain.values`. The bias is 0 in the likeliest state."""
        anchor, change = int(self.shares.argmax()), np.empty(len(reward))
        bias = (guess - guess[anchor]) * reward.any()
        typical = self.shares @ np.abs(reward)
        given = *self.problem.moves, self.problem.discount, reward, anchor, typical, bias, change
        target = max(VALUE_ERROR, rough * ROUGH * _relax(*given, 1))
        sweeps = BATCH * ROUND if rough else self.sweeps
        if not _converges(lambda: _relax(*given, BATCH), target, sweeps) and not rough:
            return None
        return Values(np.full(len(reward), change[anchor]), bias)


def _converges(batch: Callable[[], float], target: float, sweeps: float) -> bool:
    """Run batches of sweeps, each of which returns its error, while there is hope."""
    earlier = np.inf
    for rounds_left in range(int(sweeps / BATCH / ROUND), 0, -1):
        for _ in range(ROUND):
            if (error := batch()) <= target:
                return True
        if not error * min(error / earlier, 1) ** rounds_left <= target:
            break
        earlier = error
    return False


@compiled_routine
def _pass_on(
    indptr: Array, indices: Array, probs: Array, discount: float, initial: Array,
    waiting: Array, passed: Array,
) -> float:  # fmt: skip
    """Let each state in turn pass its mass on (Gauss-Seidel). A discount restarts some of it.

    What a state passes in a sweep tends to a multiple of its share of time. Nothing is subtracted.
    """
    error = 0.0
    for _ in range(BATCH):
        total = error = 0.0
        for s in range(len(waiting)):
            mass, waiting[s] = PUSH * waiting[s], (1 - PUSH) * waiting[s]
            change = abs(mass - passed[s]) / (mass + passed[s] + UNDERFLOW)
            passed[s], total, error = mass, total + mass, change if change > error else error
            for k in range(indptr[s], indptr[s + 1]):
                waiting[indices[k]] += discount * mass * probs[k]
        for s in range(len(waiting) if discount < 1 else 0):
            waiting[s] += (1 - discount) * total * initial[s]
    return error


@compiled_routine
def _relax(
    indptr: Array, indices: Array, probs: Array, discount: float, reward: Array, anchor: int,
    typical: float, bias: Array, change: Array, sweeps: int,
) -> float:  # fmt: skip
    """Relative value iteration. Each state's ``change`` tends to the gain."""
    error = 0.0
    for _ in range(sweeps):
        for s in range(len(bias)):
            ahead = 0.0
            for k in range(indptr[s], indptr[s + 1]):
                ahead += probs[k] * bias[indices[k]]
            change[s] = reward[s] + discount * ahead - bias[s]
        error = 0.0
        for s in range(len(bias)):
            left = change[s] - change[anchor]
            share = abs(left) / (abs(reward[s]) + abs(bias[s]) + typical + UNDERFLOW)
            bias[s], error = bias[s] + STEP * left, share if share > error else error
    return error
