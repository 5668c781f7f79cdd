"""A chain's classes, stationary law, gain and bias, from a user's matrix."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmdp_lib._base.arrays import is_sparse, numbers
from cmdp_lib.chains.chain import Chain
from cmdp_lib.chains.graph import Moves, components
from cmdp_lib.chains.wide import HUGE
from cmdp_lib.model import CMDP, inputs, require_model


def induced(model: CMDP, policy: ArrayLike) -> tuple[Any, np.ndarray]:
    """Return the matrix P [s, s'] and the reward [s] of a stationary policy [s, a].

    P is sparse if the model's transitions are.
    """
    require_model(model)
    table = model.probabilities(policy)
    if table.ndim > 2 or model.reward.ndim > 2 or model.step_stride:
        raise ValueError("A chain needs a policy and a model that do not depend on the step.")
    P = Moves.of(*model.arrays[:3]).under(table).to_scipy(model.n_states)
    P.sum_duplicates()
    return P if is_sparse(model.transitions) else P.toarray(), (table * model.reward).sum(axis=1)


def recurrent_classes(P: Any) -> list[np.ndarray]:
    """List the states of each recurrent class, in order of their first. The rest are transient."""
    classes: dict[int, list[int]] = {}
    for s, label in enumerate(components(checked_moves(P)).label.tolist()):
        classes.setdefault(label, []).append(s)
    return [np.array(states) for label, states in classes.items() if label >= 0]


def stationary(P: Any, initial: ArrayLike | None = None) -> np.ndarray:
    """Return the long-run share of time in each state [s].

    ``initial``, a state or a distribution, is needed only with several recurrent classes.

    >>> stationary([[0.9, 0.1], [0.3, 0.7]]).round(6).tolist()
    [0.75, 0.25]
    """
    moves = checked_moves(P)
    if initial is None and (count := components(moves).n_classes) > 1:
        raise ValueError(f"The chain has {count} recurrent classes. Say where it starts: initial=.")
    start = inputs.initial(0 if initial is None else initial, len(moves.indptr) - 1, None)
    return Chain(moves, 1.0, start, reachable_only=True).occupancy.shares


def gain(P: Any, reward: ArrayLike) -> np.ndarray:
    """Return the long-run average of ``reward`` [s] from each state [s]."""
    chain, per_state = _rewarded(P, reward)
    return chain.values(per_state).gain


def bias(P: Any, reward: ArrayLike) -> np.ndarray:
    """Return the bias h [s]: gain + h = reward + P h, and h averages 0 in each recurrent class.

    It is infinite where it passes 1e270, as in a part that is almost never left.
    """
    chain, per_state = _rewarded(P, reward)
    relative = chain.values(per_state).bias
    centred = relative - chain.values(relative).gain
    return np.where(np.abs(relative) < HUGE, centred, np.copysign(np.inf, relative))


def checked_moves(P: Any) -> Moves:
    """Check a transition matrix."""
    P = P if is_sparse(P) else numbers(P, "P", " Get it from induced(model, policy).")
    if P.ndim != 2 or P.shape[0] != P.shape[1] or not P.shape[0]:
        raise ValueError(f"P has shape {P.shape}, but must be square, indexed [state, next state].")
    everywhere = np.ones((P.shape[0], 1), bool)
    return Moves.of(*inputs.transitions(P, everywhere, lambda s: f"state {s}")[1:])


def _rewarded(P: Any, reward: ArrayLike) -> tuple[Chain, np.ndarray]:
    moves, array = checked_moves(P), numbers(reward, "reward").astype(float)
    n = len(moves.indptr) - 1
    if array.shape != (n,) or not np.isfinite(array).all():
        raise ValueError(
            f"reward needs {n} finite numbers, one per state; its shape is {array.shape}."
        )
    return Chain(moves, 1.0, np.full(n, 1 / n)), array
