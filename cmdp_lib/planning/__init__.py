"""Exact planning in a known model.

With x(s, a) the expected discounted visits to each pair, the best policy solves the programme

    maximise    Σ x(s, a) r(s, a)
    subject to  Σ_a x(t, a) = initial(t) + discount Σ x(s, a) P(t | s, a)    for each state t,
                Σ x(s, a) c_j(s, a) <= budget_j    for each cost j,    x >= 0

(Altman, *Constrained Markov Decision Processes*), and plays a with chance x(s, a) / Σ_a x(s, a).
The other criteria change only the flow equations. General solvers lose the answer to rounding on
long queues and rare events, so the flows are left to dynamic programming: `columns` prices the
budgets, an oracle (`horizon` or `policy_iteration`) plans at those prices, and `checks`
verifies what comes out.
"""

from cmdp_lib.planning.evaluation import Evaluation, evaluate
from cmdp_lib.planning.mixture import Mixture
from cmdp_lib.planning.solver import Infeasible, Solution, solve
from cmdp_lib.planning.tradeoff import Frontier, frontier

__all__ = [
    "Evaluation",
    "Frontier",
    "Infeasible",
    "Mixture",
    "Solution",
    "evaluate",
    "frontier",
    "solve",
]
