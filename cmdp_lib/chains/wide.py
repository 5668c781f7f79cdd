"""Numbers with a float's digits and no limit on the exponent, for compiled code.

The far end of a long queue has a chance like 1e-700, and can still decide the answer: it may hold
the only way out. A *wide* number stands for ``mantissa * BASE**level``. It is stored as
``complex(mantissa, level)``, only so that NumPy can hold it: use the functions here, never ``+``
or ``*``. Ordinary numbers have level 0.
"""

import numpy as np
from numba.extending import register_jitable

BITS = 300
BASE = 2.0**BITS  # a product of two mantissas, which lie within a factor BASE of 1, fits a float
ZERO, ONE = complex(0, -np.inf), complex(1, 0)
HUGE = 2.0**900  # where `narrow` stops

# These are compiled as parts of their callers, which is quicker than on their own.
inlined = register_jitable(_nrt=False, error_model="numpy", forceinline=True)
called = register_jitable(_nrt=False, error_model="numpy", forceinline=False)


@inlined
def wide(mantissa: float, level: float) -> complex:
    """``mantissa * BASE**level``, for a finite mantissa."""
    if mantissa == 0:
        return ZERO
    while BASE < abs(mantissa) < np.inf:
        mantissa, level = mantissa / BASE, level + 1
    while abs(mantissa) < 1 / BASE:
        mantissa, level = mantissa * BASE, level - 1
    return complex(mantissa, level)


@inlined
def narrow(x: complex) -> float:
    """The nearest float between -HUGE and HUGE."""
    value, level = x.real if x.imag > -6 else 0.0, x.imag
    while level < 0 and value != 0:
        value, level = value / BASE, level + 1
    while level > 0 and abs(value) < HUGE:
        value, level = value * BASE, level - 1
    return HUGE if value > HUGE else -HUGE if value < -HUGE else value


@inlined
def plus(x: complex, y: complex) -> complex:
    if x.imag < y.imag:
        x, y = y, x
    if x.imag == y.imag:
        return wide(x.real + y.real, x.imag)
    return wide(x.real + narrow(complex(y.real, y.imag - x.imag)), x.imag)


@inlined
def times(x: complex, y: complex) -> complex:
    return wide(x.real * y.real, x.imag + y.imag)


@inlined
def over(x: complex, y: complex) -> complex:
    return wide(x.real / y.real, x.imag - y.imag)


@inlined
def minus(x: complex, y: complex) -> complex:
    return plus(x, complex(-y.real, y.imag))


@inlined
def larger(x: complex, y: complex) -> complex:
    return x if minus(x, y).real > 0 else y


@inlined
def magnitude(x: complex) -> complex:
    return complex(abs(x.real), x.imag)
