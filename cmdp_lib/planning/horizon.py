"""Planning without constraints over a finite horizon, by backward induction."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.arrays import in_proportion
from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import Index, Moves
from cmdp_lib.model import CMDP
from cmdp_lib.planning.checks import audit
from cmdp_lib.planning.columns import Blend, Column
from cmdp_lib.planning.menu import Menu

MAX_DECISIONS = 200_000_000  # horizon * states
MAX_OCCUPANCY = 1_000_000_000  # horizon * states * actions, to evaluate a policy
LONG = 500_000  # horizon * transitions, from which it pays to skip what cannot be reached
BLOCK = 2**17  # entries of an occupancy that are made at a time
NO_ACTIONS, NO_CHANCES = np.zeros((0, 0), np.uint8), np.zeros((0, 0))


class BackwardInduction:
    """An oracle whose policies are arrays [h, s], of places in the live states' menus.

    Only the states from ``live[h, 0]`` up to ``live[h, 1]`` can be reached at step h.
    """

    def __init__(self, model: CMDP) -> None:
        self.model, horizon = model, require_short(model)
        self.skips = horizon * len(model.arrays.probs) >= LONG and not model.step_stride
        if self.skips:
            states, self.live = _by_arrival(model, horizon)
            self.menu = Menu(model, states)
        else:
            self.menu, self.live = Menu(model), _everywhere(horizon, model.n_states)

    def best(self, prices: Array, tolerance: float) -> Column:
        """See `Oracle`."""
        menu = self.menu
        actions = _best_actions(menu, self.live, prices)
        visits = np.zeros(menu.signals.shape[:2])  # summed over the steps, if the signals allow
        walk = _Walk(menu.moves, menu.stride, menu.first, self.live, menu.initial)
        walk.carry(len(self.live), actions, NO_CHANCES, np.arange(len(menu.pairs)), visits)
        totals, sizes = (menu.terms.reshape(-1, visits.size) @ visits.ravel()).reshape(2, -1)
        return Column(totals, prices @ totals, actions, sizes)

    def greedy(self, prices: Array) -> Array:
        """The best action [h, s] at these prices, also where it cannot be reached."""
        S, A = self.model.available.shape
        menu = Menu(self.model) if self.skips else self.menu
        actions = _best_actions(menu, _everywhere(len(self.live), S), prices)
        return (menu.pairs % A).astype(actions.dtype)[menu.first[:-1] + actions]


class HorizonPlay:
    """A blend, verified. Its tables [h, s, a] can fill memory, so they are made on request."""

    def __init__(self, oracle: BackwardInduction, blend: Blend) -> None:
        self.oracle, self.blend = oracle, blend
        self.shape = len(oracle.live), *oracle.model.available.shape
        self.totals = audit(oracle.model, (block for _, block in self._blocks()))

    @cached_property
    def occupancy(self) -> Array:
        table = np.empty(self.shape)
        for steps, block in self._blocks():
            table[steps] = block
        return table

    @cached_property
    def policy(self) -> Array:
        table, greedy = np.empty(self.shape), self.oracle.greedy(self.blend.prices)
        for steps, block in self._blocks():
            table[steps] = in_proportion(block, greedy[steps, :, None] == np.arange(self.shape[2]))
        return table

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield the occupancy, a few steps at a time."""
        menu, live, (horizon, S, A) = self.oracle.menu, self.oracle.live, self.shape
        given = menu.moves, menu.stride, menu.first, live
        walks = [_Walk(*given, weight * menu.initial) for weight in self.blend.weights]
        length = max(BLOCK // (S * A), 1)
        for step in range(0, horizon, length):
            block = np.zeros((min(length, horizon - step), S * A))
            for walk, column in zip(walks, self.blend.columns, strict=True):
                walk.carry(len(block), column.policy, NO_CHANCES, menu.pairs, block)
            yield slice(step, step + length), block.reshape(-1, S, A)


def occupy(model: CMDP, policy: Array) -> Array:
    """Return the chance of each [h, s, a] under a policy [s, a] or [h, s, a]."""
    horizon, (S, A) = require_short(model), model.available.shape
    if horizon * S * A > MAX_OCCUPANCY:
        raise ValueError(
            f"An occupancy [h, s, a] would have {horizon * S * A:,} entries, and the limit is "
            f"{MAX_OCCUPANCY:,}. Merge states, or replace a long horizon with a discount."
        )
    occupancy, first = np.zeros((horizon, S * A)), np.arange(0, S * A + 1, A, dtype=Index)
    moves, live = Moves.of(*model.arrays[:3]), _everywhere(horizon, S)
    walk = _Walk(moves, model.step_stride, first, live, model.initial)
    walk.carry(horizon, NO_ACTIONS, policy.reshape(-1, S * A), np.arange(S * A), occupancy)
    return occupancy.reshape(horizon, S, A)


def require_short(model: CMDP) -> int:
    """Return the horizon, unless a policy would have too many decisions to hold."""
    assert model.horizon
    if (size := model.horizon * model.n_states) > MAX_DECISIONS:
        raise ValueError(
            f"horizon * states is {size:,}, and the limit is {MAX_DECISIONS:,}. Merge states, or "
            "replace a long horizon with a discount."
        )
    return model.horizon


class _Walk:
    """The law of the state, carried forward from step to step."""

    def __init__(self, moves: Moves, stride: int, first: Array, live: Array, initial: Array):
        self.given, self.step = (*moves, stride, first, live), 0
        self.mass = np.zeros((2, len(initial)))  # at the even and the odd steps
        self.mass[0] = initial

    def carry(self, steps: int, actions: Array, chances: Array, slots: Array, into: Array) -> None:
        """Follow ``actions`` or else ``chances``, and add each pair's mass to its slot."""
        _carry(*self.given, self.mass, self.step, steps, actions, chances, slots, into)
        self.step += steps


def _everywhere(horizon: int, n_states: int) -> Array:
    return np.full((horizon, 2), (0, n_states), Index)


def _by_arrival(model: CMDP, horizon: int) -> tuple[Array, Array]:
    """Order the states so that those which can be reached at any one step are neighbours.

    A state is reached no sooner than its distance, and then only at multiples of the period.
    """
    from scipy.sparse.csgraph import dijkstra

    (S, A), (indptr, indices, probs) = model.available.shape, model.arrays[:3]
    graph = Moves.of(indptr[::A], indices, probs).to_scipy(S)
    distance = dijkstra(
        graph, indices=np.flatnonzero(model.initial), unweighted=True, min_only=True
    )
    states = np.flatnonzero(distance < np.inf)
    source = distance.repeat(np.diff(graph.indptr))
    detour = (source + 1)[source < np.inf] - distance[indices[source < np.inf]]
    period, steps = np.gcd.reduce(detour.astype(int)), np.arange(horizon)
    key = distance[states] % period * (S + horizon) + distance[states]
    order, phase = key.argsort(kind="stable"), steps % period * (S + horizon)
    live = key[order].searchsorted([phase, phase + steps + 1])
    return states[order], np.ascontiguousarray(live.T, Index)


def _best_actions(menu: Menu, live: Array, prices: Array) -> Array:
    actions = np.empty((len(live), (live[:, 1] - live[:, 0]).max()), menu.action_type)
    values = np.zeros((2, len(menu.initial)))
    _induct(*menu.moves, menu.stride, menu.first, live, menu.priced(prices), values, actions)
    return actions


@compiled_routine
def _induct(
    indptr: Array, indices: Array, probs: Array, stride: int, first: Array, live: Array,
    reward: Array, values: Array, actions: Array,
) -> None:  # fmt: skip
    for h in range(len(live) - 1, -1, -1):
        now, later, starts = values[h % 2], values[1 - h % 2], indptr[h * stride :]
        earned, chosen = reward[h if len(reward) > 1 else 0], actions[h]
        lowest = live[h, 0]
        k = np.uint64(starts[first[lowest]])  # one running index is quicker than many short loops
        for s in range(lowest, live[h, 1]):
            best, choice = -np.inf, first[s]
            for pair in range(first[s], first[s + 1]):
                worth, end = earned[pair], starts[pair + 1]
                while k < end:
                    worth += probs[k] * later[indices[k]]
                    k += np.uint64(1)
                choice = pair if worth > best else choice  # ties go to the first action
                best = worth if worth > best else best
            now[s], chosen[s - lowest] = best, choice - first[s]


@compiled_routine
def _carry(
    indptr: Array, indices: Array, probs: Array, stride: int, first: Array, live: Array,
    mass: Array, begin: int, steps: int, actions: Array, chances: Array, slots: Array, into: Array,
) -> None:  # fmt: skip
    for h in range(begin, begin + steps):
        now, later, starts = mass[h % 2], mass[1 - h % 2], indptr[h * stride :]
        visits = into[h - begin if len(into) > 1 else 0]
        for s in range(live[h, 0], live[h, 1]):
            if now[s] == 0:
                continue
            low, high = first[s], first[s + 1]
            if len(actions):
                low += actions[h, s - live[h, 0]]
                high = low + 1
            for pair in range(low, high):
                flow = now[s] if len(actions) else now[s] * chances[h % len(chances), pair]
                visits[slots[pair]] += flow
                for k in range(starts[pair], starts[pair + 1]):
                    later[indices[k]] += flow * probs[k]
            now[s] = 0.0
