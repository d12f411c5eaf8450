"""Running Python in a new process."""

import os
import subprocess
import sys
import textwrap

from .emulation import ROOT


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def run_code(code, *arguments, **environment):
    return run_python("-c", textwrap.dedent(code), *arguments, **environment)
