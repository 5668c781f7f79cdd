"""Checks that turn a user's input into clean arrays, or into an error that says how to mend it."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from cmdp_lib._base.arrays import distributions, fault, is_sparse, normalise_rows, numbers
from cmdp_lib._base.settings import number, whole

MAX_TRANSITIONS = 200_000_000  # stored entries, zeros included when the input is dense
MAX_SIGNALS = 200_000_000  # states * actions * (1 + costs), times the steps that they depend on

RECIPES = "see 'Recipes' in the manual's page on models (docs/models.md)"

Labels = tuple[Any, ...]


class Verbatim(tuple):
    """Labels that stay the objects that they are. All others are made text."""


def criterion(horizon: Any, discount: Any) -> tuple[int | None, float | None]:
    """Check the horizon and the discount."""
    if horizon is not None and discount is not None:
        raise ValueError(
            "Give horizon or discount, not both; neither means the long-run average. To discount "
            f"within a horizon, {RECIPES}."
        )
    if horizon is not None:
        advice = " For an endless run give a discount, or neither for the long-run average."
        return whole("horizon", horizon, advice=advice), None
    if discount is not None:
        advice = " 1 gives the undiscounted total. For the long-run average leave it out."
        return None, number("discount", discount, advice, at_least=0, at_most=1)
    return None, None


def dense_transitions(given: Any) -> np.ndarray:
    """Check transitions that are not one sparse matrix. A masked entry is a probability of 0."""
    if np.iterable(given) and is_sparse(next(iter(given), None)):
        raise ValueError(
            "transitions must be one matrix. For a list P with a sparse matrix [s, s'] for each "
            "action, pass scipy.sparse.hstack(P).reshape(-1, P[0].shape[1])."
        )
    return numbers(given, "transitions", fill=0)


def shapes(transitions: Any, reward: np.ndarray, costs: np.ndarray, horizon: int | None) -> None:
    """Check that the arrays agree on the steps, states and actions, and fit in memory."""
    steps = [()] if horizon is None else [(), (horizon,)]

    def refuse(name: str, found: tuple, wanted: list[tuple], axes: str, hint: str = "") -> None:
        options = " or ".join(map(str, wanted))
        raise ValueError(f"{name} has shape {found}, but needs {options}, indexed {axes}.{hint}")

    if reward.ndim < 2 or reward.shape[:-2] not in steps or reward.size == 0:
        raise ValueError(
            f"reward has shape {reward.shape}, but needs axes [state, action], or with a horizon "
            f"[step, state, action] (horizon is {horizon}). For a reward on states, repeat it for "
            "each action; for a reward on moves, pass (transitions * reward).sum(axis=-1); for "
            f"one at the end of the horizon, {RECIPES}."
        )
    S, A = reward.shape[-2:]
    found = transitions.shape
    if is_sparse(transitions):
        wanted: list[tuple] = [(math.prod(h) * S * A, S) for h in steps]
        if found not in wanted:
            refuse("transitions", found, wanted, "[state * n_actions + action, next state]")
    elif found not in (wanted := [(*h, S, A, S) for h in steps]):
        hints = {
            (S * A, S): f" Pass transitions.reshape({S}, {A}, {S}), or a scipy sparse matrix.",
            (A, S, A): " If reward is indexed [action, state], pass reward.T.",
            (S, S, A): " Pass transitions.transpose(0, 2, 1).",
            (A, S, S): " Pass transitions.transpose(1, 0, 2).",
        }
        hint = " Transitions that depend on the step need horizon." if len(found) == 4 else ""
        refuse("transitions", found, wanted, "[state, action, next state]", hints.get(found, hint))
    if costs.shape[1:] not in [(*h, S, A) for h in steps]:
        wanted = [(len(costs), *h, S, A) for h in steps]
        hint = " Pass np.moveaxis(costs, -1, 0)." if costs.shape[:-1] == (S, A) else ""
        if costs.shape[-3:] == (S, A, S):
            hint += " If the last axis is the next state, pass (transitions * costs).sum(axis=-1)."
        axes = "[cost, state, action] or, with a horizon, [cost, step, state, action]"
        refuse("costs", costs.shape, wanted, axes, hint)
    if transitions.size > MAX_TRANSITIONS:
        raise ValueError(
            f"transitions stores {transitions.size:,} entries, and the limit is "
            f"{MAX_TRANSITIONS:,}. Leave out the zeros with a scipy sparse matrix, or merge states."
        )
    layers = horizon if horizon and (reward.ndim == 3 or costs.ndim == 4) else 1
    if (size := layers * S * A * (1 + len(costs))) > MAX_SIGNALS:
        raise ValueError(
            f"The reward and the costs hold {size:,} entries, and the limit is {MAX_SIGNALS:,}. "
            "Merge states, or leave out the step's axis: if one has it, all are stored by step."
        )


def one_reading(costs: np.ndarray, budget: Any, horizon: int | None) -> None:
    """Refuse one number as the budget of several costs, if they could as well be a single cost."""
    if costs.ndim != 3 or len(costs) < 2 or not np.isscalar(budget) or budget == np.inf:
        return
    J, S, A = costs.shape
    readings = [f"For {J} costs [cost, state, action], give a list of {J} budgets."]
    if J == S == A:
        readings += ["For one [state, action, next state], pass (transitions * costs).sum(-1)."]
    if horizon == J:
        readings += ["For one [step, state, action], pass [costs]."]
    if len(readings) > 1:
        raise ValueError(f"costs of shape {costs.shape} is ambiguous. {' '.join(readings)}")


def labels(given: Iterable[Any] | None, count: int, name: str) -> Labels | None:
    """Check a list of labels, and make them text."""
    if given is None:
        return None
    if not isinstance(given, Iterable):
        raise ValueError(f"{name} must be a list of {count} labels, not {given!r}.")
    listed = [given] if isinstance(given, str) else given
    text = given if isinstance(given, Verbatim) else tuple(map(str, listed))
    if len(text) != count:
        raise ValueError(f"{name} has {len(text)} labels, but the model needs {count}.")
    if len(set(text)) < count:
        repeated = Counter(text).most_common(1)[0][0]
        raise ValueError(f"{name} repeats the label {repeated!r}. Make each one different.")
    return text


def has_names(budgets: Any) -> bool:
    """Whether budgets come as a dict, or as a pandas Series with labels."""
    keys = budgets.keys() if hasattr(budgets, "keys") else ()
    return isinstance(budgets, Mapping) or any(isinstance(key, str) for key in keys)


def named_budgets(given: Any) -> dict[str, Any]:
    """Check budgets that must say which cost each belongs to."""
    if given is not None and not hasattr(given, "items"):
        raise ValueError(f"budgets must name each cost, as in {{'power': {given!r}}}.")
    return {} if given is None else {str(name): budget for name, budget in given.items()}


def budgets(given: Any, names: Labels) -> np.ndarray:
    """Check the budgets: a list, a dict from the costs' names, or one number for every cost."""
    if has_names(given):
        if (given := named_budgets(given)).keys() != set(names):
            raise ValueError(f"budgets names {list(given)}, but the costs are {list(names)}.")
        given = [given[name] for name in names]
    if given is None and names:
        raise ValueError("costs need budgets. To track a cost with no limit, give it np.inf.")
    advice = " Give one, a list in the order of the costs, or a dict from their names."
    array = numbers(() if given is None else given, "budgets", advice).astype(float)
    if array.size and not names:
        raise ValueError("budgets were given without costs. Pass costs, or leave budgets out.")
    if array.shape not in [(), (len(names),)]:
        raise ValueError(f"budgets has shape {array.shape}. Give one per cost: {len(names)}.")
    array = np.full(len(names), array)
    for j, budget in enumerate(array.tolist()):
        if not budget > -math.inf:
            raise ValueError(f"budgets[{j}] is {budget}. Give a number, or np.inf for no limit.")
    return array


def state_finder(n_states: int, states: Labels | None, name: str) -> Callable[[Any], int]:
    """A function from a state's label or index to its index. A label comes first."""
    index = {label: s for s, label in enumerate(states or map(str, range(n_states)))}
    by_index = not any(isinstance(label, int | np.integer) for label in index)
    if by_index:
        index = dict(enumerate(range(n_states))) | index

    def find(state: Any) -> int:
        with suppress(TypeError, KeyError):
            return index[state]
        raise ValueError(
            f"{name} holds {state!r}, which is not one of the labels in `states`"
            + (f", or an index from 0 to {n_states - 1}." if by_index else ".")
        )

    return find


def initial(given: Any, n_states: int, states: Labels | None, name: str = "initial") -> np.ndarray:
    """Turn a state, a dict from states to probabilities, or a distribution into a distribution."""
    if isinstance(given, str) or (isinstance(states, Verbatim) and isinstance(given, Hashable)):
        given = {given: 1}
    if isinstance(given, Mapping):
        where = list(map(state_finder(n_states, states, name), given))
        given = np.bincount(where, numbers(list(given.values()), name), n_states)
    array = numbers(given, name, " Give a state's index, its label, or a distribution.", fill=0)
    if array.ndim == 0 and array.dtype.kind in "iu" and 0 <= given < n_states:
        array = np.arange(n_states) == given
    if array.shape != (n_states,):
        found = f"has shape {array.shape}" if array.ndim else f"is {given!r}"
        raise ValueError(
            f"{name} {found}. Give a state's index from 0 to {n_states - 1}, its label, "
            f"or {n_states} probabilities."
        )
    return distributions(array, lambda _: name)


def available(
    given: Any, reward: np.ndarray, no_cost: Any, state: Callable[[int], str]
) -> np.ndarray:
    """Combine the available actions with those forbidden by a reward of -inf or a masked cost."""
    mask = reward != -np.inf
    if mask.ndim == 3:
        mask = mask.any(axis=0)
    if no_cost is not None:
        no_cost = no_cost.all(axis=1) if no_cost.ndim == 4 else no_cost  # at every step
        mask &= ~no_cost.reshape(-1, *mask.shape).any(axis=0)
    if given is not None:
        array = numbers(given, "available", fill=False)
        if array.shape != mask.shape or (array.dtype != bool and (array != (array > 0)).any()):
            raise ValueError(
                f"available must hold True or False for each [state, action], in shape "
                f"{mask.shape}; it has shape {array.shape} and type {array.dtype}."
            )
        mask &= array > 0
    if not (has_action := mask @ np.ones(mask.shape[1])).all():
        raise ValueError(
            f"No action is available in {state(int(has_action.argmin()))}. If it is terminal, "
            "give it one action that stays there with reward 0."
        )
    return np.ascontiguousarray(mask)


def signals(
    reward: np.ndarray, costs: np.ndarray, mask: np.ndarray, pair: Callable[[int], str]
) -> np.ndarray:
    """Stack the reward and the costs as [1 or H, S, A, 1 + J], with 0 where unavailable."""
    reward = reward.reshape(-1, *mask.shape)
    costs = costs if costs.ndim == 4 else costs[:, None]
    stacked = np.empty((max(len(reward), costs.shape[1]), *mask.shape, 1 + len(costs)))
    for j, signal in enumerate([reward, *costs]):
        stacked[..., j] = np.where(mask, signal, 0)
    if not (finite := np.isfinite(stacked)).all():
        at = int(finite.argmin())
        row, signal = divmod(at, stacked.shape[-1])
        raise ValueError(
            f"{f'costs[{signal - 1}]' if signal else 'reward'} is {stacked.flat[at]} at "
            f"{pair(row)}. Give a finite number, or mark the pair False in `available`."
        )
    return stacked


def transitions(
    given: Any, mask: np.ndarray, pair: Callable[[int], str]
) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """Return the cleaned transitions as given, and as the three arrays of a CSR matrix."""
    S, A = mask.shape
    if is_sparse(given):
        clean = _csr(given, pair)
        values, indptr = clean.data, clean.indptr.astype(np.int64)
    else:
        clean = np.array(given, dtype=float, order="C")
        values, indptr = clean.reshape(-1), np.arange(0, clean.size + 1, S)
    if (row := normalise_rows(values, indptr, mask.reshape(-1))) >= 0:
        found = values[indptr[row] : indptr[row + 1]]
        hint = ""
        if not found.any():
            hint = " If the action is impossible there, mark it False in `available`."
        elif clean.shape == (S, S, S) and np.allclose(given.sum(axis=1), 1):
            hint = " If the next state is the middle axis, pass transitions.transpose(0, 2, 1)."
        raise ValueError(f"transitions at {pair(row)} {fault(found)}.{hint}")
    if not is_sparse(given):
        kept = clean.reshape(-1, S) > 0
        successors = np.broadcast_to(np.arange(S, dtype=np.int32), kept.shape)[kept]
        return clean, np.append(0, kept.sum(axis=1).cumsum()), successors, values[kept.ravel()]
    clean.eliminate_zeros()
    indices = clean.indices.astype(np.int32, copy=False)
    return clean, clean.indptr.astype(np.int64), indices, clean.data


def _csr(given: Any, pair: Callable[[int], str]) -> Any:
    """Copy a sparse matrix as CSR. scipy trusts its indices, and so does compiled code."""
    from scipy.sparse import csr_array

    try:
        clean = given.copy()  # which checks a COO matrix
        if clean.format == "csc":
            clean.check_format()
        clean = csr_array(clean)
        if (outside := (clean.indices < 0) | (clean.indices >= clean.shape[1])).any():
            row = int(clean.indptr.searchsorted(outside.argmax(), "right")) - 1
            raise ValueError(f"{pair(row)} leads to state {clean.indices[outside.argmax()]}")
        clean.check_format()
    except ValueError as error:
        raise ValueError(
            f"transitions has an index out of range: {error}. States run from 0 to "
            f"{given.shape[1] - 1}."
        ) from None
    clean.data = numbers(clean.data, "transitions").astype(float, copy=False)
    clean.sum_duplicates()
    return clean


def policy(
    given: Any, horizon: int | None, mask: np.ndarray, pair: Callable[[int], str]
) -> np.ndarray:
    """Check a policy, given as probabilities or as actions, and return its probabilities."""
    advice = " Give probabilities, such as solve(model).policy or one of a Mixture's .policies."
    array, (S, A) = numbers(given, "policy", advice, fill=0.0), mask.shape
    wanted = [(S, A), (horizon, S, A)] if horizon else [(S, A)]
    if array.shape not in wanted:
        if array.dtype.kind not in "iu" or (*array.shape, A) not in wanted:
            raise ValueError(
                f"policy has shape {array.shape}, but needs probabilities in shape "
                f"{' or '.join(map(str, wanted))}, or integer actions without the last axis."
            )
        if (wrong := array[(array < 0) | (array >= A)]).size:
            raise ValueError(f"policy takes action {wrong[0]}, but actions run from 0 to {A - 1}.")
        array = array[..., None] == np.arange(A)
    table = distributions(array, lambda row: f"policy at {pair(row * A).rpartition(', action')[0]}")
    if not mask.all() and table[..., ~mask].any():
        row = int(((table > 0) & ~mask).argmax())
        raise ValueError(f"policy takes an unavailable action at {pair(row)}. Give it no chance.")
    return table
