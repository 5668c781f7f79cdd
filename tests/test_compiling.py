"""The compile cache, its notice, Ctrl-C in compiled code, and running with no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
JIT = "from cmdp_lib._base.jit import compiled, specialised\n"


def python(folder, code, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("CMDP_LIB", "NUMBA"))}
    env = inherited | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


def test_an_edit_to_a_helper_refreshes_the_cache_and_only_a_real_compile_is_announced(tmp_path):
    package = tmp_path / "cmdp_lib"
    shutil.copytree(ROOT / "cmdp_lib/_base", package / "_base", ignore=lambda *_: ["__pycache__"])
    (package / "deep").mkdir()
    files = {
        "__init__.py": "",
        "deep/__init__.py": "from cmdp_lib.deep.helper import one",
        "deep/helper.py": JIT + "@compiled\ndef one(): return 1",
        "caller.py": JIT + "from cmdp_lib.deep import one\n@compiled\ndef ten(): return 10 * one()",
        "loop.py": "def build(kernel):\n  def play(): return -kernel.ten()\n  return play",
    }
    for name, text in files.items():
        (package / name).write_text(text)
    code = JIT + "from cmdp_lib import caller, loop\n"
    code += "print(caller.ten(), specialised(loop.build, caller)())"

    results, notice = python(tmp_path, code)
    assert results == ["10", "-10"]
    assert notice.startswith("cmdp_lib: compiling") and notice.count("\n") == 1
    assert python(tmp_path, code) == (["10", "-10"], "")
    (package / "deep/helper.py").write_text(files["deep/helper.py"].replace("1", "2"))
    assert python(tmp_path, code, CMDP_LIB_QUIET="1") == (["20", "-20"], "")


@pytest.mark.skipif(sys.platform == "win32", reason="signals are sent differently")
def test_ctrl_c_in_a_long_call_is_a_keyboard_interrupt_whatever_it_returns():
    code = f"""{JIT}
import collections, os, signal, threading
import numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
Named = collections.namedtuple("Named", "first second")

@compiled
def wait(flag):
    flag[0] = 1
    while flag.copy()[1] == 0:  # the copy is opaque to the optimiser
        pass
    return flag

def interrupt(flag):
    while not flag[0]:
        pass
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait(0.05)
    flag[1] = 1

for function in lambda x: (wait(x), x), lambda x: Named(wait(x), x):
    flag = np.zeros(2)
    threading.Thread(target=interrupt, args=[flag], daemon=True).start()
    try:
        compiled(function)(flag)
    except KeyboardInterrupt:
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert python(ROOT, code) == (["True", "True"], "")  # nor is a user's own code announced


def test_without_the_compiler_everything_runs_and_gives_the_same_numbers():
    code = """
import cmdp_lib as cmdp
episodic, endless = cmdp.envs.two_step(), cmdp.envs.two_state()
for model in episodic, endless, endless.replace(discount=0.9):
    best = cmdp.solve(model)
    print(best.value, cmdp.simulate(model, best.policy, steps=2).reward.sum())
for learner in cmdp.ConstrainedQLearning(), cmdp.TripleQ():
    print(cmdp.learn(episodic, learner, episodes=20).regret[0, -1])
print(cmdp.learn(endless, cmdp.PosteriorSampling(), steps=20).regret[0, -1])
"""
    plain, messages = python(ROOT, code, NUMBA_DISABLE_JIT="1")
    usual = []
    exec(code, {"print": lambda *numbers: usual.extend(numbers)})
    assert list(map(float, plain)) == pytest.approx(usual) and not messages


def test_a_users_own_function_compiles_even_without_a_module():
    code = """
import numba, cmdp_lib._base.jit
names = {}
exec("def one(): return 1", names)
print(numba.njit(names["one"])())
"""
    assert python(ROOT, code) == (["1"], "")
