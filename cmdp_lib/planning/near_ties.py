"""The last rounds of policy iteration, for when plain floats leave room for doubt.

An advantage too small to show in the values still matters if a run can take it very often. So these
rounds compare the `differences` of values, and take whole end components at a time. What is still
tied goes to `trials`.
"""

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains import differences
from cmdp_lib.chains.results import Values
from cmdp_lib.planning.columns import Column
from cmdp_lib.planning.policy_iteration import PolicyIteration
from cmdp_lib.planning.recurrence import EndComponents, leaving, way_to
from cmdp_lib.planning.trials import improved_by_trial

LEVEL = 1e-12  # gains that differ by less than this share of their size are the same
LAG = 1e-10  # values that differ by this share of the largest are not
MANY_PARTS = 50_000  # in each a float can hide 2e-13 of the gain, and solve promises 1e-8


class CarefulIteration(PolicyIteration):
    """Policy iteration that settles near ties.

    Attributes
    ----------
    bias_unsure : bool
        Whether the exact rounds must improve the bias, and not only the gain.
    insists : bool
        Whether they must eliminate a chain however large.
    tied : [pair]
        The pairs that the last exact round could not show to be worse.
    """

    def best(self, prices: Array, tolerance: float) -> Column:
        """See `Oracle`."""
        plain = super().best(prices, tolerance)
        most = self.reward.max()
        if self.model.criterion == "average" and prices @ plain.totals >= most:  # no step pays more
            self.surest = Values(np.full(len(self.rows), most), np.zeros(len(self.rows)))
            return plain._replace(bound=prices @ plain.totals)
        self.bias_unsure = self.doubt > tolerance
        self.insists = 10 * tolerance < self.doubt < np.inf  # the guarantee itself is in doubt
        unsure = tolerance < np.inf and (self.bias_unsure or self._gain_unsure())
        # A chain that iteration solved mixes quickly, and cannot magnify rounding without limit.
        if not unsure or not self.chain.eliminated(self.insists):
            return plain
        self.tied = np.zeros(len(self.reward), bool)
        if self._iterate(lambda: self._improved_by_any_means(tolerance)):
            self.surest = self.values
        elif self.model.criterion == "average" and not self.ends.pairs.all():
            self._by_end_components()
        # Any other cycle is between parts whose gains agree to the last digit, as at a kink.
        exact = self._column(0.0)
        if exact.bound >= prices @ plain.totals - tolerance:
            return exact
        return plain._replace(bound=np.inf)

    def _gain_unsure(self) -> bool:
        """Whether a tie could hide a way to a better class, along which the least step adds up.

        It cannot if each end component has one gain, and every other tied pair soon leaves its
        part of the graph for good.
        """
        if self.by_gain is None:
            return False
        if self.by_gain.margin.max() > 0:  # the plain rounds ended in a cycle
            return True
        menu, gain, ends = self.menu, self.values.gain, self.ends
        one_gain = np.empty(ends.part.max() + 1)
        one_gain[ends.part] = gain
        uneven = np.abs(gain - one_gain[ends.part]) > LEVEL * np.abs(gain)
        lingering = ~self.by_gain.worse & ~ends.pairs & (leaving(menu, menu.part) < 0.5)
        return bool(uneven.any() or lingering.any() or menu.part.max() > MANY_PARTS)

    def _improved_by_any_means(self, tolerance: float) -> Array:
        if ((rows := self._improved_exactly()) == self.rows).all():
            rows = improved_by_trial(self, self.tied, tolerance)
        self.bias_unsure |= bool((rows != self.rows).any())
        return rows

    def _improved_exactly(self, gain_only: bool = False) -> Array:
        """A step of improvement, on differences of values."""
        values, menu, barred = self._evaluate(), self.menu, self.barred
        if not (solver := self.chain.eliminated(self.insists)):
            return self._improved()
        if not (chain := differences.peaks_last(solver, self.chain.components.part)):
            raise ArithmeticError("A policy's chain is too large to solve precisely enough.")

        def compare(reward: Array, final: Array, earned: Array) -> tuple[Array, Array]:
            found = differences.advantages(chain, reward, final, menu.moves, menu.owner, earned)
            return found[0] - np.maximum(found[0][self.rows], 0)[menu.owner], found[1]

        gain, zero = values.gain * (self.discount == 1), np.zeros(len(self.rows))
        if gain.min() < gain.max():
            margin, worse = compare(zero, gain, barred)
            rows = self._switched(margin) if margin.max() > 0 else self._to_exits(self.ends, gain)
            if (rows != self.rows).any():
                return rows
            barred, self.tied = self._keeping_gain(worse), ~worse
        if gain_only or not self.bias_unsure:
            return self.rows
        earned = self.reward - gain[menu.owner]
        margin, worse = compare(earned[self.rows], zero, earned + barred)
        self.tied = ~worse if gain.min() == gain.max() else self.tied
        return self._switched(margin)

    def _to_exits(self, free: EndComponents, value: Array) -> Array:
        """In each of the ``free`` end components, head for the best place to leave it or to stay.

        Every try may fail so nearly surely that no single step towards it shows a gain.
        """
        pairs, part = free
        exits = ~pairs[self.rows] | (self.chain.problem.label >= 0)
        best = np.full(part.max() + 1, -np.inf)
        np.maximum.at(best, part[exits], value[exits])
        lagging = np.isin(part, part[best[part] - value > LAG * np.abs(value).max()])
        if not lagging.any():
            return self.rows
        exits &= value == best[part]
        return np.where(lagging & ~exits, way_to(self.menu, pairs, exits)[1], self.rows)

    def _by_end_components(self) -> None:
        """Find the best way to stay in each end component, and only then where to go.

        That is slower than doing both at once, but rounding cannot set one against the other.
        """
        menu, recurs, self.bias_unsure = self.menu, self.ends.pairs, True
        inside = np.bincount(menu.owner, recurs) > 0
        self.barred[inside[menu.owner] & ~recurs] = -np.inf
        self._follow(menu.least(-self.barred))
        self._iterate(self._improved)
        self._iterate(self._improved_exactly)
        self.barred[:], staying = 0.0, self.values
        self._iterate(lambda: self._improved_exactly(gain_only=True))
        self.surest = Values(self.values.gain, staying.bias)
