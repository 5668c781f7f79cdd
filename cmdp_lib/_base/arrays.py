"""Checks of arrays: real numbers, and rows of probabilities."""

import reprlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from cmdp_lib._base.jit import compiled_leaf

EPSILON = 2.3e-16  # what one addition can lose
ROUNDING = 1e-12  # how far below 0 a probability such as 1 - p - q may come out
TYPING = 5.001e-4  # what typing a probability to three decimals can lose


def is_sparse(value: Any) -> bool:
    """Recognise a scipy sparse matrix without importing scipy."""
    return hasattr(value, "tocsr")


def masked(value: Any) -> np.ndarray | None:
    """Where a masked array, or a list of them, is masked. None for anything else."""
    parts = value if isinstance(value, list | tuple) else [value]
    return np.ma.getmaskarray(np.ma.array(value)) if any(map(np.ma.isMA, parts)) else None


def numbers(value: Any, name: str, advice: str = "", fill: float = np.nan) -> np.ndarray:
    """View ``value`` as an array of real numbers, with ``fill`` where it is masked."""
    try:
        array = np.asarray(value.toarray() if is_sparse(value) else value)
    except ValueError:
        raise ValueError(
            f"{name} must be a rectangular array, but its rows differ in length. If some states "
            "lack an action, fill in zeros and mark it False in the model's `available`."
        ) from None
    if array.dtype.kind == "O" and value is not None:
        with suppress(TypeError, ValueError):
            array = array.astype(float)
    if array.dtype.kind not in "fiub":
        plain = isinstance(value, Iterable | None)
        found = reprlib.repr(value) if plain else f"a {type(value).__name__}"
        raise ValueError(f"{name} must be given in real numbers; got {found}.{advice}")
    mask = None if value is array else masked(value)
    return array if mask is None else np.where(mask, fill, array)


def distributions(given: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Copy an array whose last axis holds probabilities, and mend rounding in them."""
    clean = np.array(given, dtype=float, order="C")
    width = clean.shape[-1]
    row = normalise_rows(clean.reshape(-1), np.arange(0, clean.size + 1, width), np.ones(1, bool))
    if row >= 0:
        raise ValueError(f"{place(row)} {fault(clean.reshape(-1, width)[row])}.")
    return clean


def in_proportion(*layers: np.ndarray) -> np.ndarray:
    """A policy that follows, in each state, the first of the ``layers`` [..., a] with weight."""
    table, ones = layers[-1], np.ones(layers[0].shape[-1])
    for layer in layers[-2::-1]:
        table = np.where((layer @ ones > 0)[..., None], layer, table)
    return table / (table @ ones)[..., None]


def fault(row: np.ndarray) -> str:
    wrong = row[~(np.isfinite(row) & (row >= 0))]
    if wrong.size:
        return f"holds {wrong[0]}, but a probability must lie between 0 and 1"
    return f"sums to {row.sum():.6g}, but probabilities must sum to 1"


@compiled_leaf
def normalise_rows(values: np.ndarray, indptr: np.ndarray, used: np.ndarray) -> int:
    """Rescale the used rows in place and clear the others. Return the first bad row, or -1."""
    for row in range(len(indptr) - 1):
        total, count, keep = 0.0, 0, used[row % len(used)]
        for k in range(indptr[row], indptr[row + 1]):
            if not keep or -ROUNDING < values[k] < 0:
                values[k] = 0.0
            elif not values[k] >= 0:
                return row
            total += values[k]
            count += values[k] > 0
        # A row that is as near 1 as its sum can tell is left alone: cleaning twice changes nothing.
        if keep and abs(total - 1) > EPSILON * count:
            if abs(total - 1) > TYPING * min(count, 15):
                return row
            for k in range(indptr[row], indptr[row + 1]):
                values[k] /= total
    return -1
