"""Linear algebra on a Markov chain that stays accurate however slowly the chain mixes.

States are removed one at a time, and the paths through them are added to the states that remain
(the Grassmann-Taksar-Heyman form of Gaussian elimination). The chance of leaving a state is always
a sum, never 1 minus the chance of staying, so nothing cancels, and in `wide` numbers nothing
underflows. The last state of each recurrent class cannot be left, and is called its *root*. A
discount is a chance of moving to an extra root, the *sink*.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import Index
from cmdp_lib.chains.results import Occupancy, Problem, Values
from cmdp_lib.chains.wide import ONE, ZERO, called, inlined, narrow, over, plus, times, wide

MAX_FILL = 150_000_000  # entries of the factors, at 20 bytes each
UNLIKELY = 0.01  # a root this much rarer than another state of its class makes a bias inaccurate


class Factors(NamedTuple):
    """States are numbered here by when they are removed, and the sink comes after them all."""

    order: Array  # [i] the state's own number
    start: Array  # entries start[i] to split[i] are its chances of moving to earlier states,
    split: Array  # and the entries from there to start[i + 1] say where it goes on leaving
    columns: Array
    weights: Array  # wide
    leave: Array  # [i] wide: its chance of reaching a later state before it returns


class Elimination:
    """A chain with all its states removed. Build one with `attempt`."""

    def __init__(self, problem: Problem, factors: Factors, effort: float) -> None:
        self.problem, self.factors, self.effort = problem, factors, effort
        self.roots = factors.order[factors.leave.real == 0]
        self.occupancy = Occupancy(*np.zeros((3, len(problem.initial))))
        self.time = np.full(len(factors.order) + 1, ZERO)  # wide, by place in the order
        arrival, cycle = np.full((2, problem.n_classes), ZERO)
        _visit(*factors, problem.initial, problem.label, self.time, arrival, cycle, *self.occupancy)

    @classmethod
    def attempt(cls, problem: Problem, allowance: float) -> "Elimination | None":
        """Remove the states in their order, unless that takes over ``allowance`` products."""
        n, order = len(problem.order), problem.order
        # An entry usually takes several products. If they do not fit, the attempt just fails.
        room = int(min(allowance / 4 + len(problem.moves.probs) + n, n * (n + 1), MAX_FILL)) + n + 1
        start, split, heap, later = np.empty((4, n + 1), Index)
        entries = np.empty(room, Index), np.empty(room, complex)
        factors = Factors(order, start, split, *entries, np.empty(n, complex))
        work = np.empty(len(problem.initial), Index), np.full(n + 1, ZERO), heap, later
        effort = _eliminate(*problem.moves, problem.discount, *factors, *work, allowance)
        return cls(problem, factors, effort) if effort <= allowance else None

    def reordered(self, order: Array) -> "Elimination | None":
        """Eliminate again, in another order."""
        return self.attempt(self.problem._replace(order=order), np.inf)

    def rooted(self, rough: bool) -> "Elimination | None":
        """The same chain, with a likely state as each class's root.

        That takes another elimination, so ``rough`` values make do with a far rarer root.
        """
        law, label, order = self.occupancy.law, self.problem.label, self.factors.order
        recurrent = np.flatnonzero(label >= 0)
        most = np.zeros(self.problem.n_classes)
        np.maximum.at(most, label[recurrent], law[recurrent])
        if (law[self.roots] >= UNLIKELY ** (3 if rough else 1) * most[label[self.roots]]).all():
            return self
        likeliest = np.empty(len(most), Index)
        peaks = recurrent[law[recurrent] == most[label[recurrent]]]
        likeliest[label[peaks]] = peaks
        return self.reordered(put_last(order, likeliest, len(law)))

    def values(self, reward: Array, guess: Array, rough: bool) -> Values:
        """See `Chain.values`."""
        gains = self.problem.class_gains(self.occupancy.law, reward)
        gain = np.full(len(reward), gains[0] if len(gains) else 0.0)
        if (gains != gain[0]).any():  # a transient state has the mean gain of the roots it leads to
            recurrent = np.flatnonzero(self.problem.label >= 0)
            gain[recurrent] = own = gains[self.problem.label[recurrent]]
            _add_later(*self.factors, np.full(len(self.time), ZERO), gain)
            gain[recurrent] = own
        bias = np.zeros(len(reward))
        _add_later(*self.factors, self.until_later(reward - gain), bias)
        return Values(gain, bias)

    def until_later(self, reward: Array) -> Array:
        """Return [i], wide: the total reward from each state until it reaches a later one."""
        own = np.full(len(self.factors.order) + 1, ZERO)
        _add_earlier(*self.factors, reward, own)
        return own


def put_last(order: Array, states: Array, n_states: int) -> Array:
    """Move ``states`` to the end of ``order``, so that they become roots if they are recurrent."""
    others = np.ones(n_states, bool)
    others[states] = False
    return np.concatenate([order[others[order]], states])


@compiled_routine
def _eliminate(
    indptr: Array, indices: Array, probs: Array, discount: float,
    order: Array, start: Array, split: Array, columns: Array, weights: Array, leave: Array,
    place: Array, row: Array, heap: Array, later: Array, allowance: float,
) -> float:  # fmt: skip
    """Fill in the factors, and return the effort, or NaN if they do not fit or take too long.

    State i's moves are added up in ``row``. Its columns before i wait on the ``heap``, and those
    after i are listed in ``later``.
    """
    n, effort, stopping = len(order), 0.0, wide(1 - discount, 0.0)
    start[0] = size = 0
    for i in range(n):
        place[order[i]] = i
    for i in range(n):
        if size + n + 1 > len(columns) or effort > allowance:
            return np.nan
        row[i], row[n], later[0] = ONE, stopping, n  # returns to i are ignored
        counts = 0, 1 if discount < 1 else 0
        for k in range(indptr[order[i]], indptr[order[i] + 1]):
            flow = wide(discount * probs[k], 0.0)
            counts = _add(row, heap, later, counts, i, place[indices[k]], flow)
        while counts[0] > 0:  # j is gone, so the flow goes on to wherever j leads
            j, counts = _pop(heap, counts[0]), (counts[0] - 1, counts[1])
            flow, row[j] = wide(row[j].real, row[j].imag), ZERO
            columns[size], weights[size] = j, flow
            size, effort = size + 1, effort + 1 + start[j + 1] - split[j]
            for k in range(split[j], start[j + 1]):
                onward = complex(flow.real * weights[k].real, flow.imag + weights[k].imag)
                counts = _add(row, heap, later, counts, i, columns[k], onward)
        split[i], row[i], total = size, ZERO, ZERO
        for m in range(counts[1]):
            total = plus(total, wide(row[later[m]].real, row[later[m]].imag))
        for m in range(counts[1]):
            columns[size], weights[size], row[later[m]] = later[m], over(row[later[m]], total), ZERO
            size += 1
        leave[i], start[i + 1], effort = total, size, effort + counts[1]
    return effort


@inlined
def _add(
    row: Array, heap: Array, later: Array, counts: Any, i: int, j: Any, flow: complex
) -> tuple[int, int]:
    """Add to ``row[j]``. Return how many columns are now on the ``heap``, and in ``later``."""
    present, (waiting, listed) = row[j], counts
    if present.imag == flow.imag:
        row[j] = complex(present.real + flow.real, flow.imag)
        return waiting, listed
    if present.real != 0:
        row[j] = plus(present, flow)
        return waiting, listed
    row[j] = flow
    if j > i:
        later[listed] = j
        return waiting, listed + 1
    at = waiting
    while at > 0 and heap[(at - 1) >> 1] > j:
        heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
    heap[at] = j
    return waiting + 1, listed


@called
def _pop(heap: Array, waiting: int) -> int:
    """Take the least column off the heap."""
    least, last, at, child = heap[0], heap[waiting - 1], 0, 1
    while child < waiting - 1:
        child += heap[child + 1] < heap[child]
        if heap[child] >= last:
            break
        heap[at], at, child = heap[child], child, 2 * child + 1
    heap[at] = last
    return least


@compiled_routine
def _visit(
    order: Array, start: Array, split: Array, columns: Array, weights: Array, leave: Array,
    initial: Array, label: Array, time: Array, arrival: Array, cycle: Array,
    shares: Array, visits: Array, law: Array,
) -> None:  # fmt: skip
    """Write the occupancy. ``time`` gets the visits in all, or between two to the class's root."""
    for i in range(len(order)):  # Pass the chance of starting on to the roots.
        mass = time[i] = plus(time[i], wide(initial[order[i]], 0.0))
        for k in range(split[i], start[i + 1] if mass.real > 0 else 0):
            time[columns[k]] = plus(time[columns[k]], times(mass, weights[k]))
        if label[order[i]] >= 0:
            arrival[label[order[i]]], time[i] = mass, ZERO  # the root writes last
    for i in range(len(order) - 1, -1, -1):  # Put the states back, and count their visits.
        if leave[i].real > 0 and time[i].real == 0:
            continue
        time[i] = over(time[i], leave[i]) if leave[i].real > 0 else ONE
        for k in range(start[i], split[i]):
            time[columns[k]] = plus(time[columns[k]], times(time[i], weights[k]))
        if label[order[i]] >= 0:
            cycle[label[order[i]]] = plus(cycle[label[order[i]]], time[i])
    for i in range(len(order)):
        s = order[i]
        if label[s] < 0:
            visits[s] = narrow(time[i])
        else:
            law[s] = narrow(over(time[i], cycle[label[s]]))
            shares[s] = law[s] * narrow(arrival[label[s]])


@compiled_routine
def _add_earlier(
    order: Array, start: Array, split: Array, columns: Array, weights: Array, leave: Array,
    reward: Array, own: Array,
) -> None:  # fmt: skip
    for i in range(len(order)):
        if leave[i].real > 0:
            total = wide(reward[order[i]], 0.0)
            for k in range(start[i], split[i]):
                total = plus(total, times(weights[k], own[columns[k]]))
            own[i] = over(total, leave[i])


@compiled_routine
def _add_later(
    order: Array, start: Array, split: Array, columns: Array, weights: Array, leave: Array,
    own: Array, found: Array,
) -> None:  # fmt: skip
    """Write each state's total until a root, plus what is ``found`` there."""
    for i in range(len(order) - 1, -1, -1):
        total = own[i] if leave[i].real > 0 else wide(found[order[i]], 0.0)
        for k in range(split[i], start[i + 1]):
            total = plus(total, times(weights[k], own[columns[k]]))
        own[i], found[order[i]] = total, narrow(total)
