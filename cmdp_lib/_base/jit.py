"""numba compilation, with a disk cache that is never stale, and a Ctrl-C that is never lost.

numba notices a change only in the file that defines a function, and keeps running old code after
a helper in another file changes. So each function is cached under a name that ends in a digest of
its module and of every module of this package that it imports, directly or not.

With ``NUMBA_DISABLE_JIT=1`` every function here leaves plain Python, which a debugger can follow.
"""

import _signal  # `signal` without its enums, which cost 5 microseconds a call
import hashlib
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event, registry

import cmdp_lib

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(rb"^from (cmdp_lib[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def compiled(function: F, **options: Any) -> F:
    """Compile on first call. The code releases the GIL, and divides by zero as NumPy does."""
    function.__qualname__ += "_" + _digest(function.__module__)
    options["no_cfunc_wrapper"] = True  # never used, and slow to compile
    jit = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        # The digest cannot see a user's own code change, so that is compiled afresh.
        dispatcher = jit(cache=function.__module__.startswith("cmdp_lib."))
    except RuntimeError:  # neither the installation nor the home folder can be written to
        _warn_of_no_cache()
        dispatcher = jit()
    if dispatcher is not function:
        dispatcher.__class__ = _Interruptible
    return cast(F, dispatcher)


def compiled_leaf(function: F) -> F:
    """Compile inner-loop code that creates and returns no array, and so counts no references."""
    return compiled(function, _nrt=False, forceinline=True)


def compiled_routine(function: F) -> F:
    """The same, but not inlined: a long function is slow to compile again in every caller."""
    return compiled(function, _nrt=False, forceinline=False)  # or it inherits its caller's


@cache
def specialised(build: Callable[[Any], Callable], module: Any, *parts: Any) -> Callable:
    """Compile ``build(module)``, a function that calls the compiled functions of ``module``.

    Passing those as arguments would defeat both inlining and the cache. A closure over their
    module keeps both, and is cached under the digests of both files. ``parts`` are those functions,
    so that redefining one in a notebook compiles again.
    """
    function = build(module)
    function.__qualname__ = f"{build.__name__}_{_digest(module.__name__)}"
    if not module.__name__.startswith("cmdp_lib."):
        function.__module__ = module.__name__
        return compiled(function)
    return compiled_routine(function)


class _Interruptible(registry.CPUDispatcher):
    """A compiled function that holds Ctrl-C back until it has returned.

    numba calls Python to wrap each result, and does not expect that to raise. If it does, a tuple
    of arrays gives a SystemError, and a NamedTuple a segmentation fault.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        handler = _signal.getsignal(_signal.SIGINT)  # a Python function runs in the main thread
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return super().__call__(*args, **kwargs)
        held: dict[int, Any] = {}
        _signal.signal(_signal.SIGINT, held.__setitem__)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            _signal.signal(_signal.SIGINT, handler)
            if held:
                _signal.raise_signal(_signal.SIGINT)


class _Notice(event.Listener):
    """Says once that the library is compiling. Loading from the cache raises no such event."""

    due = not os.environ.get("CMDP_LIB_QUIET")

    def on_start(self, compiling: Any) -> None:
        if self.due and str(compiling.data["dispatcher"].__module__).startswith("cmdp_lib."):
            self.due = False
            print("cmdp_lib: compiling for first use; later runs skip this.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "cmdp_lib has nowhere to keep compiled code, so each process compiles it again. Set the "
        "environment variable NUMBA_CACHE_DIR to a folder that you can write to.",
        stacklevel=1,
    )


@cache
def _digest(module: str) -> str:
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        stem = Path(cmdp_lib.__file__).parent.joinpath(*name.split(".")[1:])
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if name.startswith("cmdp_lib") and name not in sources and path.is_file():
            sources[name] = path.read_bytes()
            for parent, names in _IMPORT.findall(sources[name]):
                pending.append(parent.decode())
                pending += [(parent + b"." + n).decode() for n in re.findall(rb"\w+", names)]
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:12]
