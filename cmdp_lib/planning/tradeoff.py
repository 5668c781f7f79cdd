"""The exact trade-off between the value and one budget."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cmdp_lib._base.arrays import numbers
from cmdp_lib._base.display import Summarised
from cmdp_lib.model import CMDP, require_model
from cmdp_lib.planning.checks import UNDERFLOW
from cmdp_lib.planning.columns import Blend
from cmdp_lib.planning.evaluation import CANCELLED
from cmdp_lib.planning.solver import Infeasible, maximise, oracle_for, verified, within_budgets

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

STRAIGHT = 1e-10  # a smaller bend, beside what is at stake there, is no breakpoint


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Summarised):
    """The optimal value against one budget, which is concave and piecewise linear.

    Attributes
    ----------
    budgets, values : arrays [k]
        The breakpoints, in increasing order. Below the first budget the model is infeasible, and
        above the last the value stays the same, unless the ends are those that ``between`` set.
    name : str
        The cost's label.
    final_slope : float
        The slope to the right of the last breakpoint.
    """

    budgets: np.ndarray
    values: np.ndarray
    name: str
    final_slope: float = 0.0

    @property
    def multipliers(self) -> np.ndarray:
        """The slope to the right of each breakpoint [k]."""
        return np.append(np.diff(self.values) / np.diff(self.budgets), self.final_slope)

    def to_frame(self) -> "pd.DataFrame":
        """Tabulate the breakpoints: budget, value and multiplier."""
        import pandas as pd

        return pd.DataFrame(
            {"budget": self.budgets, "value": self.values, "multiplier": self.multipliers}
        )

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the frontier on ``ax`` or a new figure, passing ``style`` to ``Axes.plot``."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots()[1]
        style.setdefault("marker", "o" if len(self.budgets) <= 40 else "")
        (line,) = ax.plot(self.budgets, self.values, **style)
        beyond = self.budgets[-1] + 0.15 * (np.ptp(self.budgets) or 1)
        if not self.final_slope:
            ax.plot([self.budgets[-1], beyond], self.values[[-1, -1]], ":", color=line.get_color())
        ax.set_xlabel(f"Budget for {self.name}", parse_math=False)
        ax.set_ylabel("Optimal value")
        return ax

    def _summary(self) -> tuple[str, list[list[Any]]]:
        rows = map(list, zip(self.budgets, self.values, self.multipliers, strict=True))
        return f"Frontier of {self.name}", [["budget", "value", "multiplier"], *rows]


class _Point(NamedTuple):
    cost: float
    value: float
    cost_stake: float
    value_stake: float


def frontier(
    model: CMDP, constraint: int | str = 0, between: tuple[float, float] | None = None
) -> Frontier:
    """Find every breakpoint of the optimal value as one budget varies and the others stay.

    Parameters
    ----------
    model : CMDP
    constraint : int or str
        The cost's index or label.
    between : (low, high), optional
        Cover only these budgets, which saves a search for each breakpoint outside them. The curve
        then runs from ``low``, or the least feasible budget, to ``high``.

    Raises
    ------
    Infeasible
        If the other budgets cannot be met, or not with this one at ``high``.

    Examples
    --------
    >>> model = CMDP([[[1], [1], [1]]], reward=[[0, 2, 3]], costs=[[0, 1, 3]], budgets=1)
    >>> frontier(model).values.tolist(), frontier(model, between=(0.5, 2)).values.tolist()
    ([0.0, 2.0, 3.0], [1.0, 2.0, 2.5])
    """
    require_model(model)
    names = model.cost_names
    j = names.index(constraint) if constraint in names else constraint
    if not isinstance(j, int | np.integer) or not 0 <= j < len(names):
        raise ValueError(
            f"constraint is {constraint!r}. Give the index or label of a cost in {list(names)}."
        )
    ends = numbers((-np.inf, np.inf) if between is None else between, "between").astype(float)
    if ends.shape != (2,) or not ends[0] <= ends[1] or ends[0] == np.inf or ends[1] == -np.inf:
        raise ValueError(f"between must be two budgets, the lower first; got {between!r}.")
    oracle, varied = oracle_for(model), np.arange(len(names)) == j
    search = within_budgets(oracle, np.where(varied, ends[1], model.budgets))

    def point(blend: Blend) -> _Point:
        totals, stakes = verified(oracle, blend)
        totals = totals * (np.abs(totals) > CANCELLED * stakes)
        return _Point(totals[1 + j], totals[0], blend.sizes[1 + j], blend.sizes[0])

    def furthest(reward_weight: float, cost_weight: float) -> Blend:
        return maximise(search, oracle, np.append(reward_weight, -cost_weight * varied))

    last = furthest(1.0, 0.0)
    first = None
    if ends[0] > -np.inf:
        with suppress(Infeasible):  # the curve begins further on
            first = maximise(
                within_budgets(oracle, np.where(varied, ends[0], model.budgets)), oracle
            )
    points = _corners(
        point(first or furthest(0.0, 1.0)),
        point(last),
        lambda slope: point(furthest(1.0, slope)),
    )
    budgets, values = [p.cost for p in points], [p.value for p in points]
    # A budget that is set, and met or left unspent, is the end as it was given.
    if first:
        budgets[0] = ends[0]
    if ends[1] < np.inf:
        if ends[1] - budgets[-1] > STRAIGHT * points[-1].cost_stake and ends[1] > budgets[-1]:
            budgets.append(ends[1])
            values.append(values[-1])
        budgets[-1] = ends[1]
    return Frontier(np.array(budgets), np.array(values), names[j], abs(float(last.prices[1 + j])))


def _corners(first: _Point, last: _Point, tangent: Callable[[float], _Point]) -> list[_Point]:
    """Between two points of a concave curve, the one furthest above their chord is on it too."""
    points, pending = [first], [last]
    while pending:
        left, right = points[-1], pending[-1]
        run, rise = right.cost - left.cost, right.value - left.value
        if (
            rise
            <= STRAIGHT * min(left.value_stake, right.value_stake) + CANCELLED * left.value_stake
        ):
            pending.pop()
        elif run <= 10 * CANCELLED * right.cost_stake + UNDERFLOW:
            points[-1] = pending.pop()
        elif _bends(left, middle := tangent(rise / run), right):
            pending.append(middle)
        else:
            while len(points) > 1 and not _bends(points[-2], points[-1], right):
                points.pop()
            points.append(pending.pop())
    return points


def _bends(left: _Point, middle: _Point, right: _Point) -> bool:
    """Whether the middle point lies above the chord."""
    if not left.value < middle.value or not middle.cost < right.cost:
        return False
    slope = (right.value - left.value) / (right.cost - left.cost)
    near = left if middle.cost - left.cost < right.cost - middle.cost else right
    height = middle.value - near.value - slope * (middle.cost - near.cost)
    return height > STRAIGHT * middle.value_stake + 10 * CANCELLED * (
        near.value_stake + slope * middle.cost_stake
    )
