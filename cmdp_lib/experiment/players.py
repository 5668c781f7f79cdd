"""Players: each takes one seed's agent through a run. There is one for each kind of agent."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cmdp_lib._base.arrays import in_proportion, numbers
from cmdp_lib.experiment.loops import Accounts, episode_loop, step_loop
from cmdp_lib.experiment.sampling import Sampler
from cmdp_lib.learners.counting import CountingAgent
from cmdp_lib.learners.fixed import Fixed
from cmdp_lib.learners.protocol import ANY_START, CompiledAgent, Floats, Integers, Learner, Task
from cmdp_lib.model import CMDP
from cmdp_lib.planning import evaluate

Recorder = Callable[[Any], Mapping[str, Any]]

# One call of a loop is small enough to stay in the cache, and to be interrupted without a wait.
MOVES_PER_CALL = 2**15
PAIRS_PER_CALL = 2**24  # that finding the policies' worth may visit


class Setup(NamedTuple):
    """What the seeds of a run share. See `Accounts` for the arrays."""

    model: CMDP
    learner: Learner
    task: Task
    checkpoints: Integers
    starts: Integers
    targets: Floats
    record: Recorder | None = None


class SeedResult(NamedTuple):
    sums: Floats
    policy: Floats
    empirical_policy: Floats
    records: list[Mapping[str, Any]]


def new_player(setup: Setup, seed: int) -> "Player":
    """Start an agent, and give it the player that suits it."""
    task = setup.task
    rng, agent_rng = np.random.default_rng(seed).spawn(2)
    agent = setup.learner.start(copy.deepcopy(task), agent_rng)
    if isinstance(agent, CountingAgent):
        return PlanPlayer(setup, rng, agent, agent)
    if isinstance(agent, CompiledAgent):
        task.require_horizon(setup.learner)
        return KernelPlayer(setup, rng, agent, agent)
    if agent is None:
        name = type(setup.learner).__name__
        raise ValueError(f"{name}.start returned None. Return a fresh agent.")
    require_method(agent, "policy", "start")
    require_method(agent, "observe", "step", "state", "action", "reward", "costs", "next_state")
    return PythonPlayer(setup, rng, agent, CompiledAgent(task, Fixed.empty(task)))


class Player:
    """Call `advance` until ``done`` reaches the task's length.

    ``compiled`` is what the loop plays: the agent itself, or a stand-in that holds its policy.
    """

    def __init__(
        self, setup: Setup, rng: np.random.Generator, agent: Any, compiled: CompiledAgent
    ) -> None:
        task = setup.task
        self.setup, self.rng, self.agent, self.tables = setup, rng, agent, compiled.tables
        self.loop = compiled.specialise(episode_loop if task.horizon else step_loop)
        self.sampler = Sampler.of(setup.model)
        shape = horizon, n_states, _ = task.horizon or 1, task.n_states, task.n_actions
        self.accounts = Accounts(
            checkpoints=setup.checkpoints,
            starts=setup.starts,
            targets=setup.targets,
            sums=np.zeros((len(setup.checkpoints), 4, 1 + task.n_costs)),
            visits=np.zeros(shape, np.int64),
            halfway=task.length // 2,
            worth=np.zeros(1 + task.n_costs),
            actions=np.zeros(shape[:2], np.int64),
            probabilities=np.zeros(shape),
            reach=np.zeros((2, n_states)),
            state=np.zeros(1, np.int64),
        )
        pairs = self.accounts.visits.size if task.horizon else 1
        self.block = max(1, min(MOVES_PER_CALL // horizon, PAIRS_PER_CALL // pairs))
        self.uniforms = np.empty((0, 2 * horizon + 1))
        self.done, self.policy = 0, np.empty(0)
        self.proposal: bytes | None = None
        self.records: list[Mapping[str, Any]] = []

    def advance(self) -> None:
        """Play on until Python is needed: to plan, to record, or to draw random numbers."""
        setup, stop = self.setup, self.setup.task.length
        if not len(self.uniforms):
            rows = min(self.block, stop - self.done)
            self.uniforms = self.rng.random((rows, self.uniforms.shape[1]))
        if setup.record or not setup.task.horizon:
            stop = setup.checkpoints[setup.checkpoints.searchsorted(self.done + 1)]
        self.play(stop - self.done)
        if setup.record and self.done == stop:
            if not isinstance(snapshot := setup.record(self.agent), Mapping):
                raise ValueError(
                    "The record= function must return a dict from names to values, as in "
                    f"{{'Q': agent.tables.Q}}; it returned {type(snapshot).__name__}."
                )
            self.records.append(copy.deepcopy(dict(snapshot)))

    def play(self, count: int) -> None:
        """Play up to ``count`` episodes or steps in the compiled loop."""
        uniforms = self.uniforms[:count]
        played = self.loop(self.tables, self.sampler, self.accounts, uniforms, self.done)
        self.done, self.uniforms = self.done + played, self.uniforms[played:]

    def ask_policy(self) -> bool:
        """Check the agent's next policy, and keep it. Say whether it differs from the last."""
        model, start = self.setup.model, int(self.setup.starts[self.done % len(self.setup.starts)])
        answer = self.agent.policy(None if start == ANY_START else start)
        proposal = numbers(answer, "An agent's policy", " Return an array of probabilities.")
        if (content := proposal.tobytes()) == self.proposal:
            return False
        try:
            policy = model.probabilities(proposal)
        except ValueError as error:
            raise ValueError(
                f"{type(self.setup.learner).__name__}'s agent must return its whole policy, for "
                f"every state: {error}"
            ) from None
        shape = self.accounts.visits.shape if model.horizon else model.available.shape
        self.policy, self.proposal = np.broadcast_to(policy, shape), content
        return True

    def result(self) -> SeedResult:
        empirical = in_proportion(self.accounts.visits.reshape(self.policy.shape), self.policy)
        return SeedResult(self.accounts.sums, self.policy, empirical, self.records)


class KernelPlayer(Player):
    """For a `CompiledAgent`, whose kernel changes the policy. Python sees only the last one."""

    def play(self, count: int) -> None:
        before_last = self.setup.task.length - 1 - self.done
        if not before_last:
            self.ask_policy()
        super().play(min(count, before_last or 1))


class PlanPlayer(Player):
    """For a `CountingAgent`, which plans in Python, and pauses the loop when a new plan is due."""

    def play(self, count: int) -> None:
        if self.ask_policy():
            self.tables.policy[:] = self.policy
            if not self.setup.task.horizon:  # in episodes, the loop finds the worth
                worth = evaluate(self.setup.model, self.policy)
                self.accounts.worth[:] = worth.value, *worth.costs
        super().play(count if len(self.setup.starts) == 1 else 1)  # each start has its own plan


class PythonPlayer(PlanPlayer):
    """For an agent in plain Python. It is asked before each episode or step, and told after it."""

    def play(self, count: int) -> None:
        super().play(1)
        moves, signals = self.tables.moves.tolist(), self.tables.signals.copy()
        for step, (state, action, next_state) in enumerate(moves):
            reward, costs = signals.item(step, 0), signals[step, 1:]
            self.agent.observe(step, state, action, reward, costs, next_state)


def require_method(owner: object, name: str, *parameters: str) -> None:
    """Refuse a user's learner or agent that cannot be called as the protocol says."""
    try:
        inspect.signature(getattr(owner, name)).bind(*parameters)
    except (AttributeError, TypeError) as error:
        raise ValueError(
            f"{type(owner).__name__} needs a method {name}(self, {', '.join(parameters)}): {error}."
        ) from None
