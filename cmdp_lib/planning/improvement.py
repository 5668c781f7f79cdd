"""The improvement step of policy iteration."""

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import Index
from cmdp_lib.planning.menu import Menu

BLUR = 4e-14  # the rounding in an advantage, beside the values that it sums
FADE = 1 - 1e-9  # of what a sweep passes on, so that rounding cannot keep it going round a loop
WIDE = 200  # states in a component, from which the order of its sweeps matters


def layout(menu: Menu) -> tuple[Array, Array]:
    """The order [i] in which `switch` sweeps the states, and the bounds of its components.

    A large one is swept outwards from the start, since its states may be numbered at random.
    """
    order, sizes = np.arange(len(menu.part)), np.bincount(menu.part)
    if sizes.max() >= WIDE:
        from scipy.sparse.csgraph import breadth_first_order

        graph = menu.graph().to_scipy(len(order))
        found = breadth_first_order(graph, menu.initial.argmax(), return_predecessors=False)
        order = np.append(found, np.delete(order, found))
    return order[menu.part[order].argsort(kind="stable")].astype(Index), sizes.cumsum()


@compiled_routine
def advantages(
    indptr: Array, indices: Array, probs: Array, discount: float, first: Array, rows: Array,
    reward: Array, gain: Array, bias: Array, margin: Array, worse: Array,
) -> float:  # fmt: skip
    """Write the ``margin`` by which each pair surely beats its state's present one, in ``rows``.

    Mark the pairs that are surely ``worse``. Return the largest advantage that rounding could hide.
    """
    doubt = 0.0
    for s in range(len(rows)):
        present, here = 0.0, gain[s] + bias[s]
        for pair in range(first[s], first[s + 1]):
            ahead = size = 0.0
            for k in range(indptr[pair], indptr[pair + 1]):
                term = probs[k] * bias[indices[k]]
                ahead, size = ahead + term, size + abs(term)
            advantage = reward[pair] + discount * ahead - here
            noise = BLUR * (size + abs(gain[s]) + abs(bias[s]))
            margin[pair], worse[pair] = advantage - noise, advantage + noise < 0
            if pair == rows[s]:  # anything here is an error in the values
                present, noise = advantage if advantage > 0 else 0.0, -noise
            doubt = advantage + noise if advantage + noise > doubt else doubt
        for pair in range(first[s], first[s + 1]):
            margin[pair] -= present
    return doubt


@compiled_routine
def switch(
    indptr: Array, indices: Array, probs: Array, discount: float, first: Array, rows: Array,
    margin: Array, order: Array, bounds: Array, sweeps: int, extra: Array,
) -> None:  # fmt: skip
    """Move ``rows`` to the pairs with the best margins, looking several steps ahead.

    Each sweep passes a state's ``extra`` value on at once. Otherwise news travels one state per
    policy, and a long chain needs as many policies as it has states. With no sweeps, just switch.
    ``order`` and ``bounds`` are from `layout`.
    """
    for c in range(len(bounds) - 1):
        low, high = bounds[c], bounds[c + 1]
        for sweep in range(sweeps if sweeps and high > low + 1 else 1):
            for i in range(low, high):
                s = order[i if sweep % 2 == 0 else low + high - 1 - i]
                for pair in range(first[s], first[s + 1]):
                    ahead = 0.0
                    for k in range(indptr[pair], indptr[pair + 1] if sweeps else 0):
                        ahead += probs[k] * extra[indices[k]]
                    worth = margin[pair] + FADE * discount * ahead
                    if worth > extra[s]:
                        extra[s], rows[s] = worth, pair
