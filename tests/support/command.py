"""Running the `nightlap` command."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

from nightlap.cli.main import run_command

QUICK = ("--runs", "5", "--warmup", "1", "--min-seconds", "0")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def complaints(self):
        """Standard error without the lines of progress, which come only if the machine is slow."""
        return re.sub(r"(?m)^nightlap: \[\d[^]]*\] .*\n", "", self.err)

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def nightlap(*arguments):
    """Run a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = run_command([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def nightlap_process(*arguments, env=None, cwd=None, timeout=600):
    """Run a command in a child process, as a user does."""
    done = subprocess.run(
        [sys.executable, "-m", "nightlap", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
    )
    return Result(done.returncode, done.stdout, done.stderr)
