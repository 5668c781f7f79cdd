"""Trying out the pairs that no comparison can tell from a policy's own.

A switch can close a loop that is almost never left, such as a safe retry with a chance of 1e-20. It
then gains much by steps that are too small even for `differences`, and only the new policy's own
values show that. Which switches do so is a matter of search, so this can miss a loop that needs
several at once.
"""

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains.graph import components
from cmdp_lib.chains.results import Values
from cmdp_lib.planning.policy_iteration import PolicyIteration
from cmdp_lib.planning.recurrence import leaving

OFTEN = 1e4  # times that a pair must be taken before what the differences hide can matter
CLEAR = 1e-10  # a value that rises by this share of itself is better
SMALL, FEW = 500, 12  # a model of fewer pairs, or with fewer suspects, gets more than one trial


def improved_by_trial(search: PolicyIteration, tied: Array, tolerance: float) -> Array:
    """Switch to ``tied`` pairs at random. Return the rows [s], changed where that proves better."""
    menu, rows, suspects = search.menu, search.rows, _suspects(search, tied)
    if not (count := suspects.sum()):
        return rows
    rng, present = np.random.default_rng(0), _worth(search, search.values)
    needed = present + CLEAR * np.abs(present) + tolerance
    for trial in range(1 + min(SMALL // len(tied) + FEW // count, 8 * (count - 1))):
        draws = np.where(suspects, rng.random(len(tied)), np.inf)
        draws[rows] = rng.random(len(rows)) + (trial == 0)  # the first switches all that it can
        chain = search.chain_of(tried := menu.least(draws))
        better = _worth(search, chain.values(search.reward[tried])) > needed
        if search.model.criterion == "total" and better.any():  # and it must settle
            better &= chain.values(menu.magnitudes[0, tried].sum(axis=1)).gain == 0
        if (better & (tried != rows)).any():
            return np.where(better, tried, rows)
    return rows


def _suspects(search: PolicyIteration, tied: Array) -> Array:
    """Mark the tied pairs that could close such a loop. They return, in a part with an exit."""
    menu, own = search.menu, np.zeros(len(tied), bool)
    own[search.rows] = True
    part = components(menu.graph(tied | own)).part
    leak, place = leaving(menu, part) * (tied | own), part[menu.owner]
    suspects = tied & ~own & (leak < 1 / OFTEN) & (np.bincount(place, leak) > 0)[place]
    if search.model.criterion == "total":  # a loop that loses at each step cannot tie for long
        suspects &= search.reward >= -np.abs(search.values.bias[menu.owner]) / OFTEN
    return suspects


def _worth(search: PolicyIteration, values: Values) -> Array:
    if search.model.criterion == "average":
        return values.gain
    return values.bias + (values.gain * search.model.duration if search.discount < 1 else 0)
