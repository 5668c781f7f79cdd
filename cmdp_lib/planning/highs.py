"""The textbook occupancy programme, which is quicker when a small model has many budgets.

Its answers can be wrong on slowly mixing and multichain models, so they are only proposals.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from cmdp_lib.chains.graph import Moves
from cmdp_lib.model import CMDP

MAX_STATES = 1_000  # times the horizon


class Proposal(NamedTuple):
    occupancy: Array  # [s, a] or [h, s, a]
    prices: Array  # [1 + j]


def suits(model: CMDP) -> bool:
    """Column generation slows with the budgets, and a general solver with the states."""
    costs, states = int((model.budgets < np.inf).sum()), (model.horizon or 1) * model.n_states
    return model.criterion != "total" and costs >= 4 and states <= min(20 * costs, MAX_STATES)


def solve_programme(model: CMDP) -> Proposal | None:
    """Solve the programme in `cmdp_lib.planning` with HiGHS, or return None."""
    import highspy
    from scipy import sparse

    H, (S, A), J = model.horizon or 1, model.available.shape, model.n_costs
    pairs = np.arange(H * S * A)
    moves = Moves.of(*model.arrays[:3]).to_scipy(S)
    moves, start = moves[pairs % moves.shape[0]], np.append(model.initial, np.zeros((H - 1) * S))
    if model.horizon:  # each step feeds the next, and the last feeds nothing
        later = moves.indices + S * (1 + pairs // (S * A)).repeat(np.diff(moves.indptr))
        moves = Moves.of(moves.indptr, later, moves.data).to_scipy((H + 1) * S)[:, :-S]
    leave = sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // A)))
    flow = leave - moves * model.step_discount
    if model.criterion == "average":  # one balance equation follows from the others
        flow, start = sparse.hstack([flow[:, 1:], np.ones((S * A, 1))]), 1.0 * (pairs[:S] == S - 1)
    signals = np.broadcast_to(model.arrays.signals, (H, S, A, 1 + J)).reshape(-1, 1 + J)
    units = np.abs(signals).mean(axis=0)  # HiGHS's tolerances are absolute
    units[units == 0] = 1.0
    matrix = sparse.hstack([flow, signals[:, 1:] / units[1:]], format="csr")
    engine = highspy.Highs()
    engine.setOptionValue("output_flag", False)
    engine.setOptionValue("presolve", "off")
    lower, upper = (
        np.append(start, np.full(J, -np.inf)),
        np.append(start, model.budgets / units[1:]),
    )
    engine.addRows(len(lower), lower, upper, 0, matrix.indptr[:0], matrix.indices[:0], start[:0])
    most = np.tile(np.where(model.available.ravel(), np.inf, 0), H)
    entries = matrix.nnz, matrix.indptr, matrix.indices, matrix.data
    engine.addCols(len(pairs), -signals[:, 0] / units[0], np.zeros(len(pairs)), most, *entries)
    engine.run()
    if engine.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    found = engine.getSolution()
    occupancy = np.clip(found.col_value, 0, most).reshape((H, S, A) if model.horizon else (S, A))
    return Proposal(
        occupancy, np.append(1.0, np.minimum(found.row_dual[-J:], 0)) * units[0] / units
    )
