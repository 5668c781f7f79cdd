"""Checks of every result against the model's own arrays, in arithmetic of their own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.jit import compiled_routine
from cmdp_lib.model import CMDP

GAP, OVERSPEND = 1e-8, 1e-9  # what solve guarantees, as shares of what is at stake
AGREEMENT = 1e-9  # between two sides of an equation, beside their size
UNDERFLOW = 1e-250  # a smaller amount may have lost its digits, and counts as 0


class Totals(NamedTuple):
    signed: Array  # [1 + j] the value, then the costs
    absolute: Array  # [1 + j] the same totals of absolute values: what is at stake


def audit(model: CMDP, blocks: Iterable[Array], stop: Array | float = 0.0) -> Totals:
    """Verify an occupancy, given as consecutive ``blocks`` [steps, s, a], and add up its signals.

    It must be finite and non-negative, keep to available pairs, balance in every state, and have
    the right total. That puts each total within its signal's range. With ``discount=1``, ``stop``
    [s] is the chance that a run ends on arriving in a state.
    """
    indptr, indices, probs, signals, available, initial = model.arrays
    totals, mass, step, arrived = np.zeros((2, 1 + model.n_costs)), 0.0, 0, initial
    for block in blocks:
        leaving, arriving = np.zeros((2, len(block) + 1, model.n_states))
        moves = indptr[step * model.step_stride :], indices, probs, model.step_stride
        amounts, earned = signals[step % len(signals) :], np.zeros_like(totals)
        _tally(*moves, amounts, available, block, leaving, arriving[1:], earned)
        if model.horizon:
            arriving[0], arrived = arrived, arriving[-1]
        else:
            arrived = arriving[1]
            if model.criterion != "average":
                arrived = initial + model.step_discount * arrived
            arriving[0] = (1 - stop) * arrived
        _require(agree(leaving[:-1], arriving[:-1]), "its flows do not balance")
        totals, mass, step = totals + earned, mass + leaving.sum(), step + len(block)
    if model.criterion == "total":
        ended, idle = stop * arrived, (available & ~signals[0].any(axis=2)).any(axis=1)
        _require(agree(ended[idle].sum(), 1.0), "it does not surely end")
    else:
        _require(agree(mass, model.duration), "it does not add up to the length of the run")
    return Totals(*totals)


def cannot_be_beaten(
    model: CMDP, prices: Array, gain: Array, bias: Array, counted: Array, worth: float
) -> None:
    """Verify by Bellman's inequalities that no policy's ``prices @ totals`` is above ``worth``.

    With a horizon there is no need of a ``gain`` and a ``bias``: backward induction is the check.
    A bias of -inf marks a state that no admissible policy enters. Only the signals of the
    ``counted`` pairs [s, a] add to a total.
    """
    indptr, indices, probs, signals, available, initial = model.arrays
    pair = np.arange(len(indptr) - 1).repeat(np.diff(indptr))

    def ahead(values: Array, step: int = 0) -> Array:
        first = step * model.step_stride
        part = slice(indptr[first], indptr[first + available.size])
        sums = np.bincount(pair[part] - first, probs[part] * values[indices[part]], available.size)
        return sums.reshape(available.shape)

    reward = np.where(available, signals @ prices, -np.inf)
    if model.horizon:
        values = np.zeros(model.n_states)
        for step in reversed(range(model.horizon)):
            values = (reward[step % len(reward)] + ahead(values, step)).max(axis=1)
    else:
        usable = available & (bias > -np.inf)[:, None] & (ahead(bias == -np.inf) == 0)
        bias = np.nan_to_num(bias, neginf=0.0)
        rise = ahead(gain) - gain[:, None]
        blur = AGREEMENT * (ahead(np.abs(gain)) + np.abs(gain[:, None])) + UNDERFLOW
        advantage = reward[0] + model.step_discount * ahead(bias) - (gain + bias)[:, None]
        terms = np.abs(signals[0]) @ np.abs(prices) + ahead(np.abs(bias)) + np.abs(bias)[:, None]
        better = usable & counted & (advantage > AGREEMENT * terms + blur)
        _require(not (usable & (rise > blur)).any(), "a cheaper action is left")
        if better.any():  # a run might gain that much at every step
            worth -= advantage[better].max() * model.duration
        values = gain
        if model.criterion != "average":
            values = bias + (gain * model.duration if model.step_discount < 1 else 0)
    _require(initial[initial > 0] @ values[initial > 0] < worth, "its bound proves nothing")


def agree(left: Array | float, right: Array | float) -> bool:
    """Whether the two sides are finite, not negative, and equal up to rounding."""
    return bool(np.all(np.abs(left - right) - AGREEMENT * right <= UNDERFLOW))


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ArithmeticError(
            f"Double precision cannot settle this model: an answer failed its check, as {fault}. "
            "Look for probabilities, rewards or costs that are very many orders of magnitude apart."
        )


@compiled_routine
def _tally(
    indptr: Array, indices: Array, probs: Array, stride: int, signals: Array, available: Array,
    occupancy: Array, leaving: Array, arriving: Array, earned: Array,
) -> None:  # fmt: skip
    """Add up each state's flows, and the signals. A negative or unavailable entry gives NaN."""
    steps, S, A = occupancy.shape
    for h in range(steps):
        for s in range(S):
            for a in range(A):
                amount = occupancy[h, s, a]
                if amount != 0:
                    leaving[h, s] += amount if amount > 0 and available[s, a] else np.nan
                    for j in range(signals.shape[3]):
                        term = amount * signals[h if len(signals) > 1 else 0, s, a, j]
                        earned[0, j], earned[1, j] = earned[0, j] + term, earned[1, j] + abs(term)
                    row = h * stride + s * A + a
                    for k in range(indptr[row], indptr[row + 1]):
                        arriving[h, indices[k]] += amount * probs[k]
