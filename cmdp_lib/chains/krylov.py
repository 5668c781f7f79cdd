"""Chains whose parts each mix quickly: several closed classes, or a few states that absorb.

Power iteration stalls on these, and elimination fills in. Stopping the chain at one *root* in each
recurrent class leaves a regular linear system with few slow modes, which BiCGSTAB removes.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import TINIEST, Moves
from cmdp_lib.chains.results import Occupancy, Problem, Values
from cmdp_lib.chains.wide import called, inlined

LONGEST = 1e11  # the mean time to stop beyond which corrections no longer converge
CORRECTION = 1e-9  # the share of the residual that one run of BiCGSTAB leaves
ROUGH = 1e-6  # the same, for a rough solution
SETTLED = 1e-6  # so small a correction, beside the solution, leaves no error that matters
BALANCED = 1e-12  # between a state's visits and its inflow


class Krylov:
    """A chain that stops at its roots, or by its discount. Build one with `attempt`."""

    occupancy: Occupancy

    def __init__(self, problem: Problem, allowance: float) -> None:
        from scipy import sparse

        self.problem, n = problem, len(problem.label)
        self.sweeps = int(allowance / len(problem.moves.probs))
        self.matrix = matrix = problem.moves.to_scipy(n)
        # A state with much inflow is soon reached, which makes it a good root.
        order = np.lexsort((-(np.ones(n) @ matrix @ matrix @ matrix), problem.label))
        self.roots = np.zeros(n, bool)
        self.roots[order[np.diff(problem.label[order], prepend=-1) > 0]] = True
        self.onward = np.zeros(n)  # the chance of going on from each state
        self.onward[problem.order] = problem.discount * ~self.roots[problem.order]
        self.stopped = (sparse.diags_array(self.onward) @ matrix).tocsr()
        system = sparse.eye_array(n) - self.stopped
        self.systems = Moves.from_scipy(system), Moves.from_scipy(system.T)
        # BiCGSTAB's usual shadow, the residual itself, breaks down when that is sparse.
        self.shadow = 0.5 + np.random.default_rng(0).random(n)

    @classmethod
    def attempt(cls, problem: Problem, allowance: float) -> "Krylov | None":
        """Find the occupancy, unless one of its systems takes over ``allowance`` products."""
        chain, label = cls(problem, allowance), problem.label
        recurrent = label >= 0
        # The longest mean time to stop is the most by which a residual is magnified.
        time = chain._correction(np.ones(len(label)), False, 0.01)
        if time is None or not 0.5 < time.max() <= LONGEST:
            return None
        # A class's law is in proportion to the visits between leaving its root and returning.
        cycle = chain._visits(chain.roots @ chain.matrix)
        visits = None if cycle is None else chain._visits(problem.initial)
        if cycle is None or visits is None:
            return None
        law = cycle / np.where(recurrent, np.bincount(label + 1, cycle)[label + 1], 1)
        arrival = np.bincount(label + 1, visits * chain.roots)[label + 1]
        chain.occupancy = Occupancy(law * arrival, visits * ~recurrent, law)
        return chain

    def values(self, reward: Array, guess: Array, rough: bool) -> Values | None:
        """See `Chain.values`."""
        label = self.problem.label
        gain = np.append(self.problem.class_gains(self.occupancy.law, reward), 0.0)[label]
        if self.roots.any():
            best = gain[self.roots].max()
            if (loss := self._solve((best - gain) * self.roots, False)) is None:
                return None
            gain = np.where(label >= 0, gain, best - loss)
        earned = (reward - gain) * ~self.roots
        bias = self._correction(earned, False, ROUGH) if rough else self._solve(earned, False)
        return None if bias is None else Values(gain, bias)

    def _visits(self, start: Array) -> Array | None:
        """Count the visits from ``start``. Plain sweeps then mend those of the rarest states."""
        if (visits := self._solve(start, True)) is None:
            return None
        visits, into = np.maximum(visits, 0), self.stopped.T
        for _ in range(self.sweeps):
            before, visits = visits, start + into @ visits
            if (np.abs(visits - before) <= BALANCED * visits).all():
                return visits
        return None

    def _solve(self, given: Array, visits: bool) -> Array | None:
        """Total ``given`` from each state as far as a root, or count the ``visits`` from it."""
        found, left = np.zeros(len(given)), given
        for _ in range(6):
            if (step := self._correction(left, visits, CORRECTION)) is None:
                break
            found += step
            if np.abs(step).max() <= SETTLED * np.abs(found).max():
                return found
            left, lost = given.copy(), np.zeros(len(given))
            _residual(*self.problem.moves, self.onward, found, visits, left, lost)
            left += lost
        return None

    def _correction(self, left: Array, visits: bool, share: float) -> Array | None:
        """Solve for ``left``, until no entry of the residual is over ``share`` of its largest."""
        if not (size := np.abs(left).max()):
            return left
        step, *work = np.zeros((4, len(left)))
        given = *self.systems[visits], share, self.sweeps, self.shadow, left / size
        return size * step if _bicgstab(*given, step, *work) else None


@compiled_routine
def _bicgstab(
    indptr: Array, indices: Array, entries: Array, target: float, sweeps: int, shadow: Array,
    left: Array, found: Array, direction: Array, image: Array, other: Array,
) -> bool:  # fmt: skip
    """Van der Vorst's method. With scipy's, a whole solve takes about twice as long."""
    rho = 0.0
    for s in range(len(left)):
        direction[s], rho = left[s], rho + shadow[s] * left[s]
    for _ in range(sweeps // 2):
        alpha = rho / _multiply(indptr, indices, entries, direction, image, shadow)[0]
        for s in range(len(left)):
            left[s] -= alpha * image[s]
        along, length = _multiply(indptr, indices, entries, left, other, left)
        omega, earlier, rho, error = along / (length + TINIEST), rho, 0.0, 0.0
        for s in range(len(left)):
            found[s] += alpha * direction[s] + omega * left[s]
            left[s] -= omega * other[s]
            rho, error = rho + shadow[s] * left[s], abs(left[s]) if abs(left[s]) > error else error
        if error <= target or not abs(rho) < np.inf:
            return abs(rho) < np.inf
        beta = rho / earlier * alpha / omega
        for s in range(len(left)):
            direction[s] = left[s] + beta * (direction[s] - omega * image[s])
    return False


@called
def _multiply(
    indptr: Array, indices: Array, entries: Array, vector: Array, image: Array, other: Array
) -> tuple[float, float]:
    """Write the ``image`` of ``vector``, and return its products with ``other`` and itself."""
    along = length = 0.0
    for s in range(len(vector)):
        total = 0.0
        for k in range(indptr[s], indptr[s + 1]):
            total += entries[k] * vector[indices[k]]
        image[s], along, length = total, along + total * other[s], length + total * total
    return along, length


@compiled_routine
def _residual(
    indptr: Array, indices: Array, probs: Array, onward: Array, found: Array, visits: bool,
    left: Array, lost: Array,
) -> None:  # fmt: skip
    """Take from ``left`` what ``found`` explains, so that rounding cannot pass for a slow leak."""
    for s in range(len(found)):
        _add(left, lost, s, (onward[s] - 1) * found[s])
        for k in range(indptr[s], indptr[s + 1]):
            t, chance = np.int64(indices[k]), onward[s] * probs[k]
            _add(left, lost, s, chance * (-found[s] if visits else found[t] - found[s]))
            if visits:
                _add(left, lost, t, chance * found[s])


@inlined
def _add(totals: Array, lost: Array, s: Any, term: float) -> None:
    """Add a term, and keep what rounding loses (Knuth's two-sum)."""
    total = totals[s] + term
    part = total - totals[s]
    totals[s], lost[s] = total, lost[s] + ((totals[s] - (total - part)) + (term - part))
