"""From a model's own units to the scaled program, and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmdp_lib._base import arrays
from cmdp_lib._base.display import Summarised
from cmdp_lib._base.settings import number, whole
from cmdp_lib.model import CMDP, require_model
from cmdp_lib.planning import evaluate
from cmdp_lib.reward_bias.program import Program, divergence
from cmdp_lib.reward_bias.search import CERTAIN, TIE, best_policy

MAX_STATES = 200
MAX_COUNT = 1e15  # times α and the range of the rewards
MARGIN = 1e-12  # added to each budget, so that one met exactly is not missed by rounding
TRACE = 1e-7  # of a state's weight, or of a cost's range: what the last floor leaves behind


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Summarised):
    """A policy, and the transitions that best trade its reward against the data.

    Attributes
    ----------
    value : float
        ``alpha * reward - divergence``. It is −∞ if no θ is found that meets the budgets, and then
        the reward, costs, divergence, θ and occupancy are NaN.
    reward : float
    costs : array [j]
        The policy's long-run averages under θ.
    divergence : float
        Σ n(s, a) KL(p̂(s, a), θ(s, a)).
    theta : array [s, a, s']
        Pairs that are not played keep p̂, or are even over the support if they were never visited.
    policy, occupancy : arrays [s, a]
    bound : float
        The true maximum lies between ``value`` and this.
    certified : bool
        Whether the two agree to 1e-6 × alpha × the range of the rewards. If not, ``value`` is the
        best of several starts.
    """

    value: float
    reward: float
    costs: np.ndarray
    divergence: float
    theta: np.ndarray
    policy: np.ndarray
    occupancy: np.ndarray
    bound: float
    certified: bool

    def _summary(self) -> tuple[str, list[list[Any]]]:
        rows = [[name, getattr(self, name)] for name in ("value", "bound", "reward", "divergence")]
        costs = [[f"cost {j}", cost] for j, cost in enumerate(self.costs)]
        kind = "certified" if self.certified else "not certified"
        return f"Reward-biased estimate, {kind}", [["", "under θ"], *rows, *costs]


class Problem:
    """What is known before any data, scaled once for all the estimates of a run.

    The program measures the reward from its least, and each cost from its budget, in `spans`.

    Attributes
    ----------
    initial : [s] booleans
        Where the chain may start. States that the support cuts off from these earn nothing.
    """

    def __init__(self, model: CMDP, support: ArrayLike | None, starts: int) -> None:
        require_average(model, MAX_STATES)
        self.model, self.starts = model, whole("starts", starts)
        self.support, self.initial = checked_support(support, model.available), model.initial > 0
        self.signals, self._winner = model.arrays.signals[0], 0
        self.least_reward, self.spans = model.reward[model.available].min(), spans(model)
        (S, A), origins = model.available.shape, np.append(self.least_reward, model.budgets)
        scaled = ((self.signals - origins) / self.spans).reshape(S * A, -1)[:, np.isfinite(origins)]
        charges = np.eye(S).repeat(A, axis=0), np.ones(S * A), scaled[:, 1:] - MARGIN
        self._reward, self._charges = scaled[:, 0].copy(), np.column_stack(charges).copy("C")

    def estimate(self, counts: ArrayLike, alpha: float, policies: np.ndarray | None) -> Estimate:
        """The first of ``policies`` [n, s, a] with the largest index, or with None (50)."""
        unit = number("alpha", alpha, above=0) * self.spans[0]
        counts, available = checked_counts(counts, self.support), self.model.available
        if counts.max() > MAX_COUNT * unit:
            raise ValueError(
                f"Counts of {counts.max():g} leave alpha = {alpha:g} below rounding. Keep them "
                f"under {MAX_COUNT:g} × alpha × the range of the rewards."
            )
        S, A = available.shape
        shares = self._reached(available[None] * 1.0 if policies is None else policies)
        column = np.arange(S * A) // (1 if policies is None else A)
        rows = counts.reshape(-1, S) / unit, self.support.reshape(-1, S)
        program = Program(*rows, self._reward, self._charges, column, shares[0])
        self._winner, best = best_policy(program, shares, self.starts, likely=self._winner)

        found = 1.0 if best.value > -np.inf else np.nan
        occupancy = found * (shares[self._winner] * best.weights[column]).reshape(S, A)
        unplayed = np.where(counts.any(axis=2, keepdims=True), counts, self.support)
        theta = np.where(occupancy[..., None] > 0, best.theta.reshape(S, A, S), unplayed)
        theta *= found / (theta.sum(axis=2, keepdims=True) + ~available[..., None])
        averages, loss = np.einsum("sa,saj->j", occupancy, self.signals), divergence(counts, theta)
        value = float(alpha * averages[0] - loss) if found == 1 else -np.inf
        ceiling = min(best.bound, self._reward[available.ravel()].max())
        bound = float(max(value, alpha * self.least_reward + unit * ceiling))
        policy = policy_of(occupancy, available) if policies is None else policies[self._winner]
        parts = value, float(averages[0]), averages[1:], loss, theta, policy, occupancy
        return Estimate(*parts, bound, certified=bool(ceiling <= best.value + CERTAIN))

    def literal_pair(self, counts: ArrayLike, alpha: float, policies: np.ndarray) -> Estimate:
        """(9), and then (12)."""
        first, start = self.estimate(counts, alpha, None), self.initial / self.initial.sum()
        if first.value == -np.inf:
            return replace(first, policy=policies[0])
        believed = self.model.replace(transitions=first.theta, initial=start)
        worths = [evaluate(believed, policy) for policy in policies]
        rewards = np.array([worth.value for worth in worths]) / self.spans[0]
        costs = np.array([worth.costs for worth in worths])
        excess = np.max((costs - believed.budgets) / self.spans[1:], axis=1, initial=TRACE)
        rewards[excess > excess.min()] = -np.inf
        chosen = worths[np.argmax(rewards >= rewards.max() - TIE)]
        value = alpha * chosen.value - first.divergence if excess.min() <= TRACE else -np.inf
        played = {name: getattr(chosen, name) for name in ("costs", "policy", "occupancy")}
        return replace(first, value=value, reward=chosen.value, **played)

    def _reached(self, policies: np.ndarray) -> np.ndarray:
        """The policies as [n, s * a], with nothing played in states that they cannot reach."""
        reached, size = np.tile(self.initial, (len(policies), 1)), 0
        while size < (size := reached.sum()):
            shares = (policies * reached[..., None]).reshape(len(policies), -1)
            reached |= shares @ self.support.reshape(shares.shape[1], -1) > 0
        return shares


def spans(model: CMDP) -> np.ndarray:
    """The range [1 + j] of the reward and of each cost. A constant has its size, or else 1."""
    met = model.arrays.signals[0, model.available]
    return np.where(np.ptp(met, axis=0) > 0, np.ptp(met, axis=0), np.abs(met[0]) + (met[0] == 0))


def policy_of(occupancy: np.ndarray, available: np.ndarray) -> np.ndarray:
    """The policy (61), less any traces. It is even in states without weight."""
    kept = np.where(occupancy > TRACE * occupancy.max(axis=1, keepdims=True), occupancy, 0)
    return arrays.in_proportion(kept, available)


def checked_counts(counts: ArrayLike, support: np.ndarray) -> np.ndarray:
    """The counts [s, a, s'] as floats."""
    seen = np.array(arrays.numbers(counts, "counts"), float, order="C")
    if seen.shape != support.shape:
        raise ValueError(f"counts must be [s, a, s'] = {support.shape}; got {seen.shape}.")
    for s, a, y in np.argwhere(~np.isfinite(seen) | (seen < 0))[:1]:
        raise ValueError(f"counts[{s}, {a}, {y}] is {seen[s, a, y]}; use a number from 0 up.")
    for s, a, y in np.argwhere((seen > 0) & ~support)[:1]:
        raise ValueError(
            f"A move from state {s} by action {a} to state {y} was seen, but the support or the "
            "available actions rule it out."
        )
    return seen


def checked_support(support: ArrayLike | None, available: np.ndarray) -> np.ndarray:
    """The possible moves [s, a, s'], of which unavailable pairs have none."""
    shape = (*available.shape, len(available))
    given = np.ones(shape) if support is None else arrays.numbers(support, "support")
    if given.shape not in (shape, (available.size, len(available))):
        raise ValueError(
            f"support must be [s, a, s'] = {shape}, as in support=model.transitions > 0; got "
            f"shape {given.shape}."
        )
    possible = np.ascontiguousarray((given.reshape(shape) > 0) & available[..., None])
    for s, a in np.argwhere(available & ~possible.any(axis=2))[:1]:
        raise ValueError(f"support leaves state {s}, action {a} with no next state. Allow one.")
    return possible


def require_average(model: CMDP, max_states: float = np.inf) -> None:
    """Refuse a model of another criterion, or of too many states."""
    require_model(model)
    if model.criterion != "average":
        raise ValueError(
            "Singh's paper is about the long-run average, and this model has a horizon or a "
            "discount. Use model.replace(horizon=None, discount=None)."
        )
    if model.n_states > max_states:
        raise ValueError(
            f"This is limited to {max_states} states, and the model has {model.n_states:,}. The "
            "default RBMLE(), and chains.passage_times for one policy, take more."
        )
