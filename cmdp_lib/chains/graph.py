"""A chain as a graph: its moves, and its strongly connected components."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine

TINIEST = 5e-324  # the least positive float
Index = np.uint32  # compiled code then needs no test for negative indices, and runs much faster


class Moves(NamedTuple):
    """A CSR matrix of probabilities. A row may list a successor twice."""

    indptr: Array  # Index
    indices: Array  # Index
    probs: Array

    @classmethod
    def of(cls, indptr: Array, indices: Array, probs: Array) -> "Moves":
        """The same, from indices of any type."""
        return cls(indptr.astype(Index), indices.astype(np.int32, copy=False).view(Index), probs)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "Moves":
        """The same matrix, without its zeros."""
        matrix = matrix.tocsr()
        matrix.eliminate_zeros()
        return cls.of(matrix.indptr, matrix.indices, matrix.data)

    def to_scipy(self, n_states: int) -> Any:
        """The same matrix, with ``n_states`` columns."""
        from scipy.sparse import csr_array

        parts = self.probs, self.indices.view(np.int32), self.indptr.view(np.int32)
        return csr_array(parts, shape=(len(self.indptr) - 1, n_states))

    def mix(self, rows: Array, into: Array, weights: Array, n_rows: int) -> "Moves":
        """Add each of the ``rows``, times its weight, to the row ``into`` [i], which is sorted."""
        size = len(self.indices)  # at most; memory that is never touched costs nothing
        mixed = Moves(np.empty(n_rows + 1, Index), np.empty(size, Index), np.empty(size))
        size = _mix(*self, rows, into, weights, *mixed)
        return Moves(mixed.indptr, mixed.indices[:size], mixed.probs[:size])

    def take(self, rows: Array) -> "Moves":
        """Copy out some different rows."""
        return self.mix(rows, np.arange(len(rows)), np.ones(len(rows)), len(rows))

    def under(self, policy: Array) -> "Moves":
        """Turn a model's moves, with row ``s*A + a``, into those of a policy [s, a]."""
        rows = np.flatnonzero(policy > 0)
        return self.mix(rows, rows // policy.shape[1], policy.ravel()[rows], len(policy))


class Components(NamedTuple):
    order: Array  # the states that were reached, upstream components first
    part: Array  # [s] the component's number, from 1 and downstream first; 0 if not reached
    label: Array  # [s] the recurrent class's number, or -1
    n_classes: int


def components(moves: Moves, sources: Array | None = None) -> Components:
    """Find the components that can be reached from ``sources``, by default from anywhere.

    Within a component a state comes after those that the search first reached through it.
    """
    n = len(moves.indptr) - 1
    order, part, label = np.empty(n, Index), np.zeros(n, np.int32), np.full(n, -1, np.int32)
    sources = np.arange(n) if sources is None else sources
    work = np.zeros((5, n), Index)
    free, n_classes = _tarjan(moves.indptr, moves.indices, sources, order, part, label, *work)
    return Components(order[free:], part, label, n_classes)


def leading_to(moves: Moves, targets: Array) -> Array:
    """Mark the states [s] from which those marked in ``targets`` [s] can be reached."""
    back = Moves.from_scipy(moves.to_scipy(len(targets)).T)
    return components(back, np.flatnonzero(targets)).part > 0


@compiled_routine
def _mix(
    indptr: Array, indices: Array, probs: Array, rows: Array, into: Array, weights: Array,
    starts: Array, targets: Array, chances: Array,
) -> int:  # fmt: skip
    starts[0] = size = i = 0
    for s in range(len(starts) - 1):
        while i < len(rows) and into[i] == s:
            for k in range(indptr[rows[i]], indptr[rows[i] + 1]):
                chance = weights[i] * probs[k]
                targets[size], chances[size] = indices[k], chance if chance > 0 else TINIEST
                size += 1
            i += 1
        starts[s + 1] = size
    return size


@compiled_routine
def _tarjan(
    indptr: Array, indices: Array, sources: Array, order: Array, part: Array, label: Array,
    number: Array, low: Array, edge: Array, path: Array, finished: Array,
) -> tuple[int, int]:  # fmt: skip
    """Tarjan's depth-first search. It fills ``order`` from the end, and returns what is left."""
    free, count, height, n_parts, n_classes, last_leak = len(order), 0, 0, 0, 0, 0
    for source in sources:
        path[0], depth = source, 0 if number[source] == 0 else -1
        while depth >= 0:
            s = path[depth]
            if number[s] == 0:
                count += 1
                number[s], low[s], edge[s] = count, count, indptr[s]
            while edge[s] < indptr[s + 1] and number[indices[edge[s]]] > 0:
                t = indices[edge[s]]
                if part[t] > 0:  # a move out of the component, whose other states are open
                    last_leak = number[s] if number[s] > last_leak else last_leak
                elif low[t] < low[s]:
                    low[s] = low[t]
                edge[s] += 1
            if edge[s] < indptr[s + 1]:
                depth += 1
                path[depth] = indices[edge[s]]
                continue
            depth -= 1
            finished[height] = s
            height += 1
            if low[s] == number[s]:
                closed = last_leak < number[s]
                n_parts += 1
                while height > 0 and number[finished[height - 1]] >= number[s]:
                    free, height = free - 1, height - 1
                    t = order[free] = finished[height]
                    part[t], label[t] = n_parts, n_classes if closed else -1
                n_classes += closed
                last_leak = 0  # the state before this one on the path is about to report a leak
    return free, n_classes
