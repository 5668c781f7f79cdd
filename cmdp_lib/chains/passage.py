"""Mean first-passage times."""

from typing import Any

import numpy as np

from cmdp_lib._base.jit import compiled_leaf
from cmdp_lib.chains.chain import Chain
from cmdp_lib.chains.graph import Moves, leading_to
from cmdp_lib.chains.quantities import checked_moves
from cmdp_lib.chains.wide import HUGE
from cmdp_lib.model import inputs

MAX_STATES = 2_000
TRUSTED = 1e100  # beside longer times, the chances in plain floats may have underflowed


def passage_times(P: Any, target: int | None = None) -> np.ndarray:
    """Return the mean number of steps from s until the chain is at t, as [s, t].

    It is 0 for s = t, and inf where t may never be reached or the time passes 1e270. The mean
    time to return to t is ``1 / stationary(P, t)[t]``. With a ``target``, only that column [s] is
    computed.

    >>> passage_times([[0.9, 0.1], [0.5, 0.5]], target=1).round(6).tolist()
    [10.0, 0.0]
    """
    moves = checked_moves(P)
    n = len(moves.indptr) - 1
    if target is not None:
        return _passage(moves, inputs.initial(target, n, None, "target") > 0)
    if n > MAX_STATES:
        raise ValueError(f"All passage times need at most {MAX_STATES:,} states. Give target=.")
    times = _all_passages(moves.to_scipy(n).toarray(), np.ones(n))
    if times[np.isfinite(times)].max() > TRUSTED:
        return np.transpose([_passage(moves, np.arange(n) == t) for t in range(n)])
    return times


def _passage(moves: Moves, target: np.ndarray) -> np.ndarray:
    """The time until ``target`` is the total of a reward of 1, in a chain that stays there."""
    n = len(target)
    loop = Moves.of(
        np.append(moves.indptr, moves.indptr[-1] + 1),
        np.append(moves.indices, target.argmax()),
        np.append(moves.probs, 1.0),
    )
    stopped = loop.take(np.where(target, n, np.arange(n)))
    chain = Chain(stopped, 1.0, 1.0 * target)
    times = chain.values(1.0 - target).bias
    label = chain.problem.label
    lost = leading_to(stopped, (label >= 0) & ~target)
    return np.where(lost | (times >= HUGE), np.inf, times)


def _all_passages(P: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """Passage times [s, t] when a move from s lasts ``duration[s]``, in cubic time overall.

    The times into one half of the states follow from the smaller chain that is watched only there.
    """
    n, half = len(P), len(P) // 2
    times = np.zeros((n, n))
    for shift, hidden in [(0, half), (half, n - half)] if half else []:
        order = (np.arange(n) + shift) % n  # the hidden states come first
        moves, lasts = P.take(order, 0).take(order, 1), duration[order]
        _hide(moves, lasts, hidden)
        found = np.empty((n, n - hidden))
        found[hidden:] = _all_passages(moves[hidden:, hidden:], lasts[hidden:])
        _reveal(moves, lasts, hidden, found)
        times[order[:, None], order[hidden:]] = found
    return times


@compiled_leaf
def _hide(moves: np.ndarray, lasts: np.ndarray, hidden: int) -> None:
    """Fold the first states, one by one, into the moves that reach them. Nothing is subtracted."""
    for k in range(hidden):
        onward, leave = moves[k, k + 1 :], 0.0
        for t in range(len(onward)):
            leave += onward[t]
        lasts[k] /= leave  # inf in a state that is never left, and so in all that may enter it
        if leave > 0:
            for t in range(len(onward)):
                onward[t] /= leave
        for s in range(k + 1, len(moves)):
            chance, row = moves[s, k], moves[s, k + 1 :]
            if chance > 0:
                lasts[s] += chance * lasts[k]
                for t in range(len(row)):
                    row[t] += chance * onward[t]


@compiled_leaf
def _reveal(moves: np.ndarray, lasts: np.ndarray, hidden: int, times: np.ndarray) -> None:
    """Fill in the times from the hidden states, the last one first."""
    for k in range(hidden - 1, -1, -1):
        for t in range(times.shape[1]):
            times[k, t] = lasts[k]
        for s in range(k + 1, len(moves)):
            chance = moves[k, s]
            if chance > 0:
                for t in range(times.shape[1]):
                    times[k, t] += chance * times[s, t]
