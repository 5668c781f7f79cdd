"""A model's available pairs, listed state by state, as the oracles read them."""

from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.chains.graph import Index, Moves, components
from cmdp_lib.model import CMDP
from cmdp_lib.planning.columns import NOISE


class Menu:
    """The pairs of the given ``states``, by default all, which are renumbered in that order.

    Attributes
    ----------
    first : [s + 1]
        Where each state's pairs begin.
    owner, pairs : [pair]
        The state of each pair, and its number ``s*A + a`` in the model.
    moves : Moves
        With row ``h * stride + pair``.
    signals : [1 or h, pair, 1 + j]
        Less any constant that they all share, which would only cost digits.
    magnitudes : [1 or h, pair, 1 + j]
        Their absolute values. Both are views of ``terms``, which is laid out for quick products.
    offset : [1 + j]
        What those constants add to every policy's totals.
    """

    def __init__(self, model: CMDP, states: Array | None = None) -> None:
        arrays, self.shape = model.arrays, model.available.shape
        S, A = self.shape
        order = np.arange(S) if states is None else states
        self.pairs = np.flatnonzero(arrays.available.take(order, 0))
        self.owner = self.pairs // A
        self.first = np.append(0, np.bincount(self.owner).cumsum()).astype(Index)
        self.initial, self.action_type = arrays.initial[order], np.min_scalar_type(A)

        self.moves = Moves.of(*arrays[:3])
        if states is not None:
            self.pairs += (states[self.owner] - self.owner) * A
        self.stride = len(self.pairs) if model.step_stride else 0
        if states is not None or len(self.pairs) < S * A:
            layers = np.arange(0, len(arrays.indptr) - 1, S * A)
            self.moves = self.moves.take((layers[:, None] + self.pairs).ravel())
        if states is not None:
            number = np.empty(S, Index)
            number[states] = np.arange(len(states))
            self.moves = self.moves._replace(indices=number[self.moves.indices])

        signals = arrays.signals.reshape(len(arrays.signals), S * A, -1)
        self.terms = np.empty((2, 1 + model.n_costs, len(signals), len(self.pairs)))
        self.signals, self.magnitudes = np.moveaxis(self.terms, 1, -1)
        self.signals[:], self.offset = signals.take(self.pairs, 1), np.zeros(1 + model.n_costs)
        if model.criterion != "total":
            shift = np.clip(0, self.terms[0].min(axis=(1, 2)), self.terms[0].max(axis=(1, 2)))
            self.terms[0] -= shift[:, None, None]
            self.offset = shift * model.duration
        np.abs(self.terms[0], out=self.terms[1])

    @cached_property
    def part(self) -> Array:
        """Each state's strongly connected component [s], numbered from 1 and downstream first."""
        return components(self.graph()).part

    def graph(self, kept: Array | None = None) -> Moves:
        """Where each state can go by the ``kept`` pairs, by default all."""
        if kept is None:
            return self.moves._replace(indptr=self.moves.indptr[self.first])
        rows = np.flatnonzero(kept)
        return self.moves.mix(rows, self.owner[rows], np.ones(len(rows)), len(self.initial))

    def reached(self, kept: Array | None = None) -> Array:
        """Mark the states [s] that a run can reach by the ``kept`` pairs."""
        return components(self.graph(kept), np.flatnonzero(self.initial)).part > 0

    def table(self, pairs: Array) -> Array:
        """Mark some of the pairs with 1, in a table [s, a] of the model."""
        table = np.zeros(self.shape)
        table.reshape(-1)[self.pairs[pairs]] = 1.0
        return table

    def least(self, amounts: Array) -> Array:
        """Return each state's first pair [s] with the least of the ``amounts`` [pair]."""
        rows = np.empty(len(self.initial), int)
        _least(self.first, amounts, rows)
        return rows

    def priced(self, prices: Array) -> Array:
        """Return the reward [1 or h, pair] at ``prices``.

        Each term counts a hair against its pair, so that no choice is made for its rounding.
        """
        weights = np.concatenate([prices, -NOISE * np.abs(prices)])
        return (weights @ self.terms.reshape(len(weights), -1)).reshape(-1, len(self.pairs))


@compiled_routine
def _least(first: Array, amounts: Array, rows: Array) -> None:
    for s in range(len(rows)):
        rows[s] = first[s]
        for pair in range(first[s], first[s + 1]):
            rows[s] = pair if amounts[pair] < amounts[rows[s]] else rows[s]
