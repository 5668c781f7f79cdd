"""The exact worth of a given policy."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from cmdp_lib._base.display import Summarised
from cmdp_lib.chains.chain import Chain
from cmdp_lib.chains.graph import Moves, leading_to
from cmdp_lib.model import CMDP, require_model
from cmdp_lib.planning.checks import OVERSPEND, Totals, audit
from cmdp_lib.planning.horizon import HorizonPlay, occupy
from cmdp_lib.planning.mixture import Mixture
from cmdp_lib.planning.settling import calm_states, refuse_if_it_ends

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 1e-6  # a smaller overspend needs more than a table's usual digits
CANCELLED = 1e-13  # a total this small beside its own terms is shown as 0


@dataclass(frozen=True)
class Played:
    """A policy, with its verified occupancy and totals."""

    policy: Any
    occupancy: Array
    totals: Totals


Play = Played | HorizonPlay


class NeverSettles(ValueError):
    """With ``discount=1``, a policy's totals are not finite."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Summarised):
    """The exact worth of a policy from the model's initial distribution."""

    model: CMDP
    _play: Play = field(repr=False)

    @property
    def value(self) -> float:
        """The expected reward, in the unit of the model's criterion."""
        return float(self._play.totals.signed[0])

    @property
    def costs(self) -> Array:
        """The expected costs [j]."""
        return self._play.totals.signed[1:]

    @property
    def policy(self) -> Any:
        """Probabilities [s, a] or [h, s, a], or a :class:`Mixture`."""
        return self._play.policy

    @property
    def occupancy(self) -> Array:
        """How much each pair is used, [s, a] or with a horizon [h, s, a].

        That is its chance at each step, its expected discounted visits, its visits before the run
        settles, or its long-run share of time. The value is ``(occupancy * model.reward).sum()``.
        """
        return self._play.occupancy

    @property
    def state_values(self) -> Array:
        """The policy's value from each state [s], or with a horizon from each step on, [h, s].

        Under the long-run average it is each start's gain. With ``discount=1`` it is NaN where the
        policy may never settle.
        """
        return self._state_totals[0]

    @property
    def state_costs(self) -> Array:
        """The same for the costs, [j, s] or [j, h, s]."""
        return self._state_totals[1:]

    @cached_property
    def _state_totals(self) -> Array:
        parts = _parts(self.policy)
        return np.sum([w * _state_totals(self.model, part, stop) for w, part, stop in parts], 0)

    def to_frame(self) -> "pd.DataFrame":
        """Tabulate the actions that the policy takes, with their probability and occupancy.

        There is a row for each state, action and (with a horizon) step. For a mixture there is
        one for each of its policies too, with that policy's weight.
        """
        import pandas as pd

        if not isinstance(mixture := self.policy, Mixture):
            return pd.DataFrame(self._columns(self.policy, self.occupancy))
        frames = []
        for k, (weight, part, stop) in enumerate(_parts(mixture)):
            occupancy = weight * _play_one(self.model, part, stop).occupancy
            columns = {"policy": k, "weight": weight} | self._columns(part, occupancy)
            if mixture.stop.any():
                columns["stop"] = mixture.stop[k, np.nonzero(part)[0]]
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def _columns(self, policy: Array, occupancy: Array) -> dict[str, Any]:
        policy = np.broadcast_to(policy, occupancy.shape)
        *step, s, a = taken = np.nonzero(policy)
        return (
            ({"step": step[0]} if step else {})
            | {"state": self.model.labels("states", s), "action": self.model.labels("actions", a)}
            | {"probability": policy[taken], "occupancy": occupancy[taken]}
        )

    def _summary(self) -> tuple[str, list[list[Any]]]:
        signed, absolute = self._play.totals
        value, *costs = signed * (np.abs(signed) > CANCELLED * absolute)
        rows: list[list[Any]] = [["", "expected", "budget"], ["reward", value, ""]]
        for name, cost, budget in zip(
            self.model.cost_names, costs, self.model.budgets, strict=True
        ):
            slight = OVERSPEND * abs(budget) < cost - budget < SHOWN * abs(budget)
            rows.append(
                [name, f"{cost:.12g}", f"{budget:.12g}"] if slight else [name, cost, budget]
            )
        return f"Evaluation: {self.model.describe_criterion()}", rows


def evaluate(model: CMDP, policy: ArrayLike | Mixture) -> Evaluation:
    """Compute a policy's value, costs and occupancy from ``model.initial``.

    Parameters
    ----------
    model : CMDP
    policy : array or Mixture
        Probabilities [s, a], or with a horizon also [h, s, a]. A deterministic policy may be given
        as integer actions, [s] or [h, s].

    Examples
    --------
    >>> model = CMDP([[[1], [1]]], reward=[[0, 4]], costs=[[0, 1]], budgets=1, horizon=3)
    >>> worth = evaluate(model, [[0.5, 0.5]])
    >>> worth.value, worth.costs.tolist()
    (6.0, [1.5])
    """
    require_model(model)
    if isinstance(policy, Mixture):
        tables = np.array([model.probabilities(part) for part in policy.policies])
        policy = Mixture(policy.weights, tables, policy.stop)
        if policy.stop.any() and (
            model.criterion != "total" or policy.stop[:, ~calm_states(model)].any()
        ):
            raise ValueError(
                "A Mixture can stop only with discount=1, in states from which it can go on for "
                "ever with no reward and no cost."
            )
    else:
        policy = model.probabilities(policy)
    return Evaluation(model, play(model, policy))


def play(model: CMDP, policy: Any) -> Played:
    """Find and verify the occupancy of a policy that has been checked."""
    if isinstance(policy, Mixture):
        parts = [_play_one(model, part, stop) for _, part, stop in _parts(policy)]
        occupancy = np.tensordot(policy.weights, [part.occupancy for part in parts], 1)
        totals = np.tensordot(policy.weights, [part.totals for part in parts], 1)
        played = Played(policy, occupancy, Totals(*totals))
    else:
        played = _play_one(model, policy, None)
    if model.criterion == "average" and not played.totals.absolute.any():
        refuse_if_it_ends(model)
    return played


def _parts(policy: Any) -> list[tuple[float, Array, Array | None]]:
    """The weight, the table and any chances of stopping, of each policy that may be drawn."""
    if not isinstance(policy, Mixture):
        return [(1.0, policy, None)]
    stops = [stop if stop.any() else None for stop in policy.stop]
    return list(zip(policy.weights, policy.policies, stops, strict=True))


def _play_one(model: CMDP, policy: Array, stop: Array | None) -> Played:
    if model.horizon:
        occupancy = occupy(model, policy)
        return Played(policy, occupancy, audit(model, [occupancy]))
    S, chain = model.n_states, _chain(model, policy, stop, reachable_only=True)
    if model.criterion != "total":
        time = chain.occupancy.shares if model.criterion == "average" else chain.occupancy.visits
        occupancy = time[:, None] * policy
        return Played(policy, occupancy, audit(model, [occupancy[None]]))
    if (restless := _restless(model, policy, chain)).any():
        raise NeverSettles(
            "With discount=1 a policy must end where the reward and every cost stay 0. This one "
            f"can return for ever to state {model.states[restless.argmax()]}, where they do not."
        )
    ends = np.maximum(chain.problem.label[:S] >= 0, 0.0 if stop is None else stop)
    occupancy = (chain.occupancy.visits[:S] * (1 - ends))[:, None] * policy
    return Played(policy, occupancy, audit(model, [occupancy[None]], ends))


def _chain(model: CMDP, policy: Array, stop: Array | None, reachable_only: bool) -> Chain:
    """A policy's chain. Stopping leads to one more state, which is never left."""
    moves, initial = Moves.of(*model.arrays[:3]).under(policy), model.arrays.initial
    if stop is not None:
        from scipy import sparse

        going = sparse.diags_array(1 - stop) @ moves.to_scipy(model.n_states)
        matrix = sparse.block_array([[going, stop[:, None]], [None, np.ones((1, 1))]])
        moves, initial = Moves.from_scipy(matrix), np.append(initial, 0.0)
    return Chain(moves, model.step_discount, initial, reachable_only=reachable_only)


def _restless(model: CMDP, policy: Array, chain: Chain) -> Array:
    """Mark the recurrent states [s] in which a policy meets a reward or a cost."""
    restless = chain.problem.label[: model.n_states] >= 0
    active = model.arrays.signals[0, restless].any(axis=2)
    restless[restless] = (active & (policy[restless] > 0)).any(axis=1)
    return restless


def _state_totals(model: CMDP, policy: Array, stop: Array | None) -> Array:
    """Return [1 + j, s] or [1 + j, h, s]: each signal's total from each state."""
    (S, A), signals = model.available.shape, model.arrays.signals
    if model.horizon:
        matrix, stride = Moves.of(*model.arrays[:3]).to_scipy(S), model.step_stride
        totals = np.zeros((model.horizon + 1, S, signals.shape[-1]))
        for h in reversed(range(model.horizon)):
            moves = matrix[h * stride : (h + 1) * stride] if stride else matrix
            worth = signals[h % len(signals)] + (moves @ totals[h + 1]).reshape(S, A, -1)
            totals[h] = np.einsum("sa,saj->sj", policy[h] if policy.ndim > 2 else policy, worth)
        return totals[:-1].transpose(2, 0, 1)
    chain, rewards = _chain(model, policy, stop, False), np.einsum("sa,saj->js", policy, signals[0])
    if model.criterion == "average":
        return np.array([chain.values(reward).gain for reward in rewards])
    if model.criterion == "discounted":
        values = map(chain.values, rewards)
        return np.array([bias + gain * model.duration for gain, bias in values])
    added = len(chain.problem.label) - S
    lost = leading_to(chain.problem.moves, np.pad(_restless(model, policy, chain), (0, added)))
    rewards = np.pad(rewards * (1 if stop is None else 1 - stop), [(0, 0), (0, added)]) * ~lost
    return np.where(lost, np.nan, [chain.values(reward).bias for reward in rewards])[:, :S]
