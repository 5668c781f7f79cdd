"""Undiscounted totals over an endless run: policy iteration among the policies that settle.

A state is *calm* if some policy can go on from it for ever with no reward and no cost. A policy
*settles* if that is how it surely ends. Starting from one that does, a strict improvement either
settles too, or closes a loop that pays at the present prices. Such a loop becomes a column of its
own, which only a budget can bound.
"""

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains.results import Values
from cmdp_lib.model import CMDP
from cmdp_lib.planning.columns import Column
from cmdp_lib.planning.menu import Menu
from cmdp_lib.planning.near_ties import CarefulIteration
from cmdp_lib.planning.recurrence import end_components, lasting, way_to


class Settling(CarefulIteration):
    """The oracle for ``discount=1``. A loop's policy is its rows [s], and its law [s]."""

    def best(self, prices: Array, tolerance: float) -> Column:
        """See `Oracle`."""
        self.loop: Column | None = None
        column = super().best(prices, tolerance)
        return self.loop or column

    def bounding_values(self, prices: Array) -> Values:
        """The same, but -inf in states that are out of reach or cannot settle."""
        return self.surest._replace(bias=np.where(self.reached, self.surest.bias, -np.inf))

    def _first_policy(self) -> Array:
        """Stay calm where that is possible, and elsewhere take the shortest way there."""
        menu = self.menu
        idle, self.calm = _idle(menu)
        safe = np.ones(len(menu.pairs), bool)
        while True:  # A pair is safe if a calm state can still be reached wherever it leads.
            distance, nearer = way_to(menu, safe, self.calm)
            if (distance[menu.owner[safe]] < np.inf).all():
                break
            safe = lasting(menu, safe & (distance[menu.owner] < np.inf))
        if (stuck := (menu.initial > 0) & (distance == np.inf)).any():
            raise ValueError(
                f"With discount=1 a run must end where the reward and every cost stay 0, but from "
                f"state {self.model.states[stuck.argmax()]} no policy is sure to. Give the ends an "
                "action that stays there for nothing, or use a discount below 1."
            )
        self.barred[~safe], menu.signals[:, ~safe], menu.magnitudes[:, ~safe] = -np.inf, 0.0, 0.0
        self.reached = menu.reached(safe)
        self.resting = np.where(self.calm, menu.least(1.0 - idle), nearer)
        return self.resting.copy()

    def _improved(self, rough: bool = False) -> Array:
        return self._retreated(super()._improved(rough))

    def _improved_exactly(self, gain_only: bool = False) -> Array:
        if self.loop:
            return self.rows
        if ((rows := self._retreated(super()._improved_exactly())) != self.rows).any():
            return rows
        free = end_components(self.menu, (self.reward == 0) & (self.barred == 0))
        return self._to_exits(free, self.values.bias)

    def _retreated(self, rows: Array) -> Array:
        """Staying calm beats a negative total, though no single step towards it shows a gain."""
        losing = self.calm & (self.values.bias < 0)
        return np.where(losing, self.resting, self.rows) if losing.any() else rows

    def _follow(self, rows: Array) -> bool:
        before = self.rows, self.chain
        super()._follow(rows)
        label, law = self.chain.problem.label, self.chain.occupancy.law
        recurrent = np.flatnonzero(label >= 0)
        paying = recurrent[self.menu.signals[0, rows[recurrent]].any(axis=1)]
        if not len(paying):
            return True
        self.rows, self.chain = before
        if not self.reached[paying].any():  # no budget can bound it, and no run can gain by it
            switched = np.isin(label, label[paying]) & (rows != self.rows)
            self.barred[rows[switched]] = -np.inf
            return self._follow(np.where(switched, self.rows, rows))
        paying = paying[self.reached[paying]]
        gains = np.bincount(
            label[paying], law[paying] * (self.menu.signals[0, rows[paying]] @ self.prices)
        )
        law = law * (label == label[paying[gains[label[paying]].argmax()]])
        totals, sizes = self._totals(rows, law)
        self.loop = Column(totals, np.inf, (rows, law), sizes, loop=True)
        return False


def calm_states(model: CMDP) -> Array:
    """Mark the states [s] from which a policy can go on for ever with no reward and no cost."""
    return _idle(Menu(model))[1]


def refuse_if_it_ends(model: CMDP) -> None:
    """Refuse the long-run average of a model in which it is 0 only because every run ends."""
    menu = Menu(model)
    active = model.arrays.signals.reshape(model.available.size, -1)[menu.pairs].any(axis=1)
    active &= menu.reached()[menu.owner]
    if active.any() and not end_components(menu).pairs[active].any():
        raise ValueError(
            "Every run of this model ends where the reward and all costs are 0, so every long-run "
            "average is 0. For the totals until the end, give the model discount=1."
        )


def _idle(menu: Menu) -> tuple[Array, Array]:
    """Mark the pairs that keep a run calm, and the states that have one."""
    idle = lasting(menu, menu.magnitudes[0] @ np.ones(len(menu.offset)) == 0)
    return idle, np.bincount(menu.owner, idle, len(menu.initial)) > 0
