"""Differences between states' values, accurate even where the values themselves are enormous.

A part of a chain that is left once in 1e30 steps has values near 1e30, while its decisions turn on
differences near 1. So each value is kept as a step from that of a *parent*, a likely successor, and
two values are compared by walking up to their common ancestor. Removing the most visited states
last puts the parents in the same nearly closed part as their children.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.elimination import Elimination
from cmdp_lib.chains.graph import TINIEST, Moves
from cmdp_lib.chains.wide import (
    BITS,
    ZERO,
    called,
    larger,
    magnitude,
    minus,
    narrow,
    plus,
    times,
    wide,
)

ROUNDING = 4e-13  # of an advantage, beside the differences that it sums
SLOW = 1e4  # a state that takes longer than this to reach a later one blurs the differences near it
APART = 1e6  # peaks that take longer than this to reach each other are in different parts
MERGE = 32.0  # a step absorbs its parent's if that is at most this much larger, to shorten walks


class Tree(NamedTuple):
    """States are numbered by their place in the order of removal."""

    parent: Array  # a root is its own
    step: Array  # wide: the value less the parent's, or at a root the value itself
    size: Array  # wide: of the terms in the step
    direct: Array  # the state moves to nothing but its parent, so its step is just its reward


def peaks_last(chain: Elimination, part: Array) -> Elimination | None:
    """Eliminate again, with the most visited states at the end of each component.

    With one peak it is enough to move the slow states, which keeps the factors sparse. With
    several, every state must come before the likelier ones on the way to its own peak.
    """
    order, ones = chain.factors.order, np.ones(len(part))
    if not (slow := _is_slow(chain, SLOW)).any():
        return chain
    visits = _log2(Elimination(chain.problem._replace(initial=ones), chain.factors, 0).time[:-1])
    rank = np.where(slow | (chain.factors.leave.real == 0), visits, -np.inf)
    if not (sparse := chain.reordered(order[np.lexsort((rank, -part[order]))])):
        return None
    before_last = np.diff(part[sparse.factors.order], append=0) == 0
    if (_is_slow(sparse, APART) & before_last).any():
        return chain.reordered(order[np.lexsort((visits, -part[order]))])
    return sparse


def _is_slow(chain: Elimination, steps: float) -> Array:
    """Mark the places [i] whose states take over so many ``steps`` to reach a later one."""
    return _log2(chain.until_later(np.ones(len(chain.problem.label)))[:-1]) > np.log2(steps)


def _log2(numbers: Array) -> Array:
    return numbers.imag * BITS + np.log2(numbers.real + TINIEST)


def advantages(
    chain: Elimination, reward: Array, final: Array, moves: Moves, owner: Array, earned: Array
) -> tuple[Array, Array]:
    """Compare taking each row of ``moves`` once, for ``earned``, with following the chain.

    A state's value is its total ``reward`` until a root, plus ``final`` there. Row k starts in
    state ``owner[k]``, and is barred if it earns -inf. Returns the margins by which the rows are
    surely better, in a unit in which the largest is about 1, and marks those that are surely worse.
    """
    order, n = chain.factors.order, len(reward)
    step, size = chain.until_later(reward), chain.until_later(np.abs(reward))
    tree = Tree(np.arange(n + 1), step, size, np.zeros(n + 1, bool))
    _grow(*chain.factors, final, *tree)
    place, found = np.empty(n, np.int64), np.empty(len(owner), complex)
    place[order] = np.arange(n)
    worse = np.ones(len(owner), bool)
    _compare(*moves, chain.problem.discount, place, owner, earned, *tree, found, worse)
    levels = found.imag - found.imag[found.real > 0].max(initial=-1e9)
    return np.ldexp(found.real, (BITS * levels.clip(-4, 2)).astype(np.int32)), worse


@called
def _rise(
    parent: Array, step: Array, size: Array, direct: Array, s: Any, t: Any
) -> tuple[complex, complex]:
    """The value of t less that of s, and the largest size among the terms in that."""
    total = terms = ZERO
    while s != t:
        if direct[s] and direct[t] and parent[s] == parent[t] and step[s] == step[t]:
            break  # the same way out, such as giving up, whose rounding is then the same too
        if parent[s] != s and (s < t or parent[t] == t):
            total, terms, s = minus(total, step[s]), larger(terms, size[s]), parent[s]
        elif parent[t] != t:
            total, terms, t = plus(total, step[t]), larger(terms, size[t]), parent[t]
        else:
            between_roots = minus(step[t], step[s])
            return plus(total, between_roots), larger(terms, magnitude(between_roots))
    return total, terms


@compiled_routine
def _grow(
    order: Array, start: Array, split: Array, columns: Array, weights: Array, leave: Array,
    final: Array, parent: Array, step: Array, size: Array, direct: Array,
) -> None:  # fmt: skip
    """``step`` and ``size`` begin as those of the reward until a later state."""
    for i in range(len(order) - 1, -1, -1):
        if leave[i].real == 0:
            step[i] = wide(final[order[i]], 0.0)
            continue
        likeliest = split[i]
        for k in range(split[i], start[i + 1]):
            likeliest = k if narrow(weights[k]) > narrow(weights[likeliest]) else likeliest
        above = np.int64(columns[likeliest])
        for k in range(split[i], start[i + 1]):
            rise, blur = _rise(parent, step, size, direct, above, np.int64(columns[k]))
            step[i] = plus(step[i], times(weights[k], rise))
            size[i] = plus(size[i], times(weights[k], blur))
        small = minus(size[above], times(size[i], wide(MERGE, 0.0))).real <= 0
        if small and parent[above] != above:
            step[i], size[i] = plus(step[i], step[above]), larger(size[i], size[above])
            above = parent[above]
        else:
            direct[i] = start[i + 1] == start[i] + 1
        parent[i] = above


@compiled_routine
def _compare(
    indptr: Array, indices: Array, probs: Array, discount: float, place: Array, owner: Array,
    earned: Array, parent: Array, step: Array, size: Array, direct: Array, found: Array,
    worse: Array,
) -> None:  # fmt: skip
    for row in range(len(owner)):
        if earned[row] == -np.inf:
            found[row] = complex(-np.inf, np.inf)
            continue
        s, total = place[owner[row]], wide(earned[row], 0.0)
        terms = magnitude(total)
        for k in range(indptr[row], indptr[row + 1] + (discount < 1)):
            stops = k == indptr[row + 1]  # the discount's move to the sink
            t = len(place) if stops else place[indices[k]]
            chance = wide(1 - discount if stops else discount * probs[k], 0.0)
            rise, blur = _rise(parent, step, size, direct, s, t)
            total, terms = plus(total, times(chance, rise)), plus(terms, times(chance, blur))
        noise = times(terms, wide(ROUNDING, 0.0))
        found[row], worse[row] = minus(total, noise), plus(total, noise).real < 0
