"""One Markov chain, solved by the first of a list of methods that proves cheap enough."""

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains.elimination import MAX_FILL, Elimination, put_last
from cmdp_lib.chains.graph import Moves, components
from cmdp_lib.chains.iteration import PowerIteration
from cmdp_lib.chains.krylov import Krylov
from cmdp_lib.chains.results import Occupancy, Problem, Values

Solver = Elimination | PowerIteration | Krylov

# No method's cost is known beforehand, so each in turn gets an allowance, in passes over the moves.
METHODS = [
    ("elimination", 30),  # queues, nearly deterministic models, and anything small
    ("power iteration", 300),  # chains that mix quickly
    ("Krylov", 200),  # chains whose parts do
    ("elimination by least degree", 10_000),  # grids
    ("power iteration", 10_000),
    ("Krylov", 10_000),
    ("elimination by least degree", np.inf),
]
SMALL = 50_000  # products that elimination is always allowed
FEW_STATES = 500  # up to here, elimination beats a Krylov method


class Chain:
    """A chain that starts from ``initial``, and goes on after each step with chance ``discount``.

    Parameters
    ----------
    reachable_only : bool
        Ignore the states that cannot be reached. Then only the occupancy has meaning.
    like : Chain, optional
        A similar chain, whose method, roots and values are tried first.
    """

    def __init__(
        self,
        moves: Moves,
        discount: float,
        initial: Array,
        *,
        reachable_only: bool = False,
        like: "Chain | None" = None,
    ) -> None:
        self.components = found = components(
            moves, np.flatnonzero(initial > 0) if reachable_only else None
        )
        classes = (
            (found.label, found.n_classes) if discount == 1 else (np.full_like(found.label, -1), 0)
        )
        self.problem = Problem(moves, discount, initial, found.order, *classes)
        self.method: tuple[str, float] = like.method if like else METHODS[0]
        self._bias: Array = like._bias if like else np.zeros(len(initial))
        self._roots: Array = like._roots if like else found.order[:0]
        self._ranks: Array | None = None
        # A change of policy may make the cheapest method of the last one's kind work again.
        first = METHODS[0] if self.method[0].startswith("elimination") else METHODS[1]
        if like and like._ranks is not None:
            if np.array_equal(like.problem.moves.indices, moves.indices):
                self._ranks, first = like._ranks, self.method
            else:  # ordering again is slow, so give the other methods another chance
                first = self.method = METHODS[0]
        self._untried = iter(dict.fromkeys([first, self.method, *METHODS]))
        self.solver = self._next_solver()

    @property
    def occupancy(self) -> Occupancy:
        """Where the chain spends its time."""
        return self.solver.occupancy

    def values(self, reward: Array, rough: bool = False) -> Values:
        """Find the gain and a bias of ``reward`` [s]. If ``rough``, iteration may stop early."""
        while True:
            if isinstance(self.solver, Elimination) and self.problem.n_classes:
                self.solver = self.solver.rooted(rough) or self.solver
                self._roots = self.solver.roots
            if values := self.solver.values(reward, self._bias, rough):
                self._bias = values.bias
                return values
            self.solver = self._next_solver()

    def eliminated(self, insist: bool = False) -> Elimination | None:
        """Switch to elimination. That can be slow, so a large chain does only if we ``insist``."""
        worthwhile = insist or len(self.problem.order) <= 3 * FEW_STATES
        if worthwhile and not isinstance(self.solver, Elimination):
            self.solver = self._attempt(*METHODS[-1]) or self.solver
        return self.solver if isinstance(self.solver, Elimination) else None

    def _next_solver(self) -> Solver:
        for method in self._untried:
            if solver := self._attempt(*method):
                self.method = method
                return solver
        raise ValueError(
            f"A policy's chain on these {len(self.problem.order):,} states mixes too slowly to "
            f"iterate, and solving it directly passes the limit of {MAX_FILL:,} entries. Merge "
            "states, or use a horizon or a smaller discount."
        )

    def _attempt(self, method: str, passes: float) -> Solver | None:
        problem = self.problem
        allowance = float(passes * len(problem.moves.probs))
        if method == "power iteration":
            return PowerIteration.attempt(problem, allowance)
        if method == "Krylov":
            return Krylov.attempt(problem, allowance) if len(problem.order) > FEW_STATES else None
        order = problem.order if method == "elimination" else self._least_degree_order()
        if len(roots := self._roots[problem.label[self._roots] >= 0]):
            roots = roots[np.unique(problem.label[roots], return_index=True)[1]]  # one to a class
            order = put_last(order, roots, len(problem.label))
        return Elimination.attempt(problem._replace(order=order), allowance + SMALL)

    def _least_degree_order(self) -> Array:
        """Within each component, SuperLU's order for keeping the factors sparse."""
        from scipy import sparse
        from scipy.sparse.linalg import spilu

        moves, order, n = self.problem.moves, self.problem.order, len(self.problem.label)
        if self._ranks is None:
            edges, part = moves.to_scipy(n).tocoo(copy=True), self.components.part
            edges.data *= part[edges.row] == part[edges.col]  # the others would only slow it down
            matrix = (2 * sparse.eye_array(n) - edges).tocsc()
            factors = spilu(matrix, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A")
            self._ranks = factors.perm_c
        return order[np.lexsort((self._ranks[order], -self.components.part[order]))]
