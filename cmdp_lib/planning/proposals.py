"""From a blend of deterministic policies to one policy that a user can play.

The Markov policy with the blend's occupancy plays each action in proportion to it. That is exact
with a discount. Otherwise it can join classes that the blend keeps apart, so there are several
proposals, and the solver takes the first that passes its checks.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy import ndarray as Array

from cmdp_lib._base.arrays import in_proportion
from cmdp_lib.chains.chain import Chain
from cmdp_lib.chains.graph import TINIEST
from cmdp_lib.planning.columns import Blend
from cmdp_lib.planning.evaluation import play
from cmdp_lib.planning.mixture import Mixture
from cmdp_lib.planning.policy_iteration import PolicyIteration
from cmdp_lib.planning.settling import Settling

RARE = 1e-18  # states visited less than this seldom bear on the totals, so need not follow a blend
SELDOM = 1e-4  # a chance of stopping this close to 1 would lose the digits of going on
DETOUR = 1e-12  # the share of the stakes that may be spent on reaching a loop


def proposals(oracle: PolicyIteration, blend: Blend) -> Iterator[Array | Mixture]:
    """Yield policies for a blend without a horizon."""
    menu, whole = oracle.menu, [not column.loop for column in blend.columns]
    weights, first = blend.weights[whole], menu.first[:-1].astype(int)
    rows = [first + column.policy for column in blend.columns if not column.loop]
    chains = [oracle.chain_of(each, reachable_only=True) for each in rows]
    greedy = menu.table(first + blend.best.policy)
    reach = np.array([chain.components.part > 0 for chain in chains])
    states = np.flatnonzero(reach.any(axis=0) | (not all(whole)))  # often a small part of all
    actions = np.arange(greedy.shape[1])
    taken = np.array([menu.pairs[each[states], None] % len(actions) == actions for each in rows])

    def blended(times: Iterable[Array]) -> Array:
        return np.einsum("k,ks,ksa->sa", weights, [time[states] for time in times], taken)

    def following(*layers: Array) -> Array:
        policy = greedy.copy()
        policy[states] = in_proportion(*layers, greedy[states])
        return policy

    shares = blended(chain.occupancy.shares for chain in chains)
    visits = blended(chain.occupancy.visits for chain in chains)
    if isinstance(oracle, Settling) and not all(whole):
        flows, ends = _with_loops(oracle, blend, zip(weights, chains, taken, strict=True))
        yield following(shares, flows.sum(axis=0), blended(reach))
        stop = ends / np.maximum(ends + flows.sum(axis=2), TINIEST)
        yield Mixture(ends.sum(axis=1), in_proportion(flows, greedy), stop)
        return
    main = shares + visits * (oracle.discount < 1)
    choices = [(main * (main.sum(axis=1) > RARE)[:, None],), (shares, visits, blended(reach))]
    if isinstance(oracle, Settling):  # all that a total earns is on the way
        del choices[0]
    elif any(chain.problem.n_classes > 1 for chain in chains):  # the way to each class matters
        choices.reverse()
    yield from (following(*layers) for layers in choices)
    tables = np.array([menu.table(each) for each in rows])
    yield Mixture(weights, tables) if len(tables) > 1 else tables[0]


def _with_loops(
    oracle: Settling, blend: Blend, policies: Iterable[tuple[float, Chain, Array]]
) -> tuple[Array, Array]:
    """Add each loop to a policy that meets it. Return their visits [k, s, a] and ends [k, s]."""
    flows, ends = [], []
    for weight, chain, table in policies:
        visits, problem = chain.occupancy.visits, chain.problem
        arrivals = problem.initial + visits @ problem.moves.to_scipy(len(visits))
        flows.append(weight * visits[:, None] * table)
        ends.append(weight * arrivals * (problem.label >= 0))
    for weight, column in zip(blend.weights, blend.columns, strict=True):
        if column.loop:
            rows, law = column.policy
            meetings = (np.sum(flows, axis=2) + ends) @ law
            if not meetings.any():
                flows.append(detour := _detour(oracle, blend))
                ends.append(detour.sum(axis=1) * oracle.calm)  # as many stop as go on
            host = meetings.argmax() if meetings.any() else -1
            if meetings.any() and weight < SELDOM * meetings[host]:  # a few runs take it all
                for amounts in (flows, ends):
                    amounts.append(amounts[host] * weight / meetings[host])
                    amounts[host] = amounts[host] - amounts[-1]
                host = -1
            flows[host] += weight * law[:, None] * oracle.menu.table(rows)
    return np.array(flows), np.array(ends)


def _detour(oracle: Settling, blend: Blend) -> Array:
    """A trace of the visits [s, a] of a policy that goes everywhere, to reach a loop off the path.

    The optimum is then a limit: ever more seldom, a run goes there and loops ever longer.
    """
    model, at_stake = oracle.model, blend.sizes > 0
    forbidden = np.append(False, model.budgets == 0) & ~at_stake
    allowed = (oracle.barred == 0) & ~oracle.menu.signals[0][:, forbidden].any(axis=1)
    resting = oracle.menu.table(oracle.resting)
    policy = (in_proportion(oracle.menu.table(allowed), resting) + resting) / 2
    wander = play(model, Mixture(np.ones(1), policy[None], oracle.calm[None] / 2))
    excess = (wander.totals.absolute[at_stake] / blend.sizes[at_stake]).max(initial=1)
    return DETOUR / excess * wander.occupancy
