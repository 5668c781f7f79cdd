"""Which pairs a policy can keep to for ever. That depends only on which moves are possible."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import components
from cmdp_lib.planning.menu import Menu


class EndComponents(NamedTuple):
    """The largest sets of states within which some policy can go everywhere, and stay for ever."""

    pairs: Array  # [pair] whether it keeps to one
    part: Array  # [s] its number. A state in none has a number of its own.


def end_components(menu: Menu, allowed: Array | bool = True) -> EndComponents:
    """Find the end components of the ``allowed`` pairs."""
    # Pairs that stay put are set aside, or a line of such states would be peeled off one by one.
    moving = leaving(menu, np.arange(len(menu.initial), dtype=np.int32)) > 0
    kept = moving & allowed & (leaving(menu, menu.part) == 0)
    while True:
        part = components(menu.graph(kept)).part
        if not (leaves := kept & (leaving(menu, part) > 0)).any():
            return EndComponents(kept | (~moving & allowed), part)
        kept = lasting(menu, kept & ~leaves)


def leaving(menu: Menu, part: Array) -> Array:
    """Return each pair's chance [pair] of moving to a state of another ``part`` [s]."""
    chances = np.zeros(len(menu.pairs))
    _leave(*menu.moves, menu.owner, part, chances)
    return chances


def way_to(menu: Menu, kept: Array, targets: Array) -> tuple[Array, Array]:
    """Each state's distance from the ``targets`` by ``kept`` pairs, and a pair that lessens it."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import dijkstra

    distance = np.full(len(targets), np.inf)
    if targets.any():
        back = csr_matrix(menu.graph(kept).to_scipy(len(targets)).T)
        distance = dijkstra(back, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    ahead, starts = distance[menu.moves.indices], menu.moves.indptr[:-1]
    nearer = kept & (np.minimum.reduceat(ahead, starts) < distance[menu.owner])
    expected = np.add.reduceat(menu.moves.probs * ahead, starts)
    return distance, menu.least(np.where(nearer, expected, np.inf))


def lasting(menu: Menu, kept: Array) -> Array:
    """Of the ``kept`` pairs, mark those after which a policy can keep to them for ever."""
    n, kept = len(menu.initial), kept.copy()
    into = menu.moves.to_scipy(n).tocsc()
    left = np.bincount(menu.owner[kept], minlength=n)
    dead = np.argsort(left > 0, kind="stable")
    _drop(into.indptr, into.indices, menu.owner, kept, left, dead)
    return kept


@compiled_routine
def _leave(
    indptr: Array, indices: Array, probs: Array, owner: Array, part: Array, chances: Array
) -> None:
    for pair in range(len(owner)):
        for k in range(indptr[pair], indptr[pair + 1]):
            chances[pair] += probs[k] * (part[indices[k]] != part[owner[pair]])


@compiled_routine
def _drop(indptr: Array, into: Array, owner: Array, kept: Array, left: Array, dead: Array) -> None:
    """Drop each pair that can lead to a state with no pairs ``left``. ``dead`` lists those."""
    done = count = 0
    for s in range(len(left)):
        count += left[s] == 0
    while done < count:
        for k in range(indptr[dead[done]], indptr[dead[done] + 1]):
            if kept[into[k]]:
                kept[into[k]] = False
                left[owner[into[k]]] -= 1
                if left[owner[into[k]]] == 0:
                    dead[count] = owner[into[k]]
                    count += 1
        done += 1
