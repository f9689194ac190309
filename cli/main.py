"""The entry point: the list of commands, and the one place where errors become exit statuses."""

import errno
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..engine.core.errors import DISK_FULL, NotMeasured, UserError
from ..engine.core.statuses import EXIT_INTERNAL, EXIT_OK, EXIT_USAGE, status_exit
from ..engine.core.text import redact
from ..engine.core.version import __version__
from .interrupts import interruptible

if TYPE_CHECKING:
    from cyclopts import App

SUMMARY = "Nightly benchmarks for ONNX models: what got slower or wrong, and why."
COMMANDS = {
    "Measure": {
        "run": "Fetch, validate, time, store and check a suite.",
        "bench": "Validate and time models now, storing nothing.",
        "validate": "Check outputs only, and name the first node that diverges.",
        "compare": "Race two models, or one model on two targets.",
        "bisect": "Find the first release that is slower or wrong.",
        "explain": "Find a fault's cause, try remedies, and write a reproducer.",
        "tune": "Find the fastest way to run a model that keeps its answers.",
    },
    "Read the history": {
        "check": "Run detection and the data-quality checks.",
        "findings": "List, accept or dismiss findings.",
        "report": "Write the dashboard.",
        "sql": "Query the warehouse.",
    },
    "Run every night": {
        "up": "Serve the schedules and workers on this machine.",
        "deploy": "Put a suite's schedules on a Prefect server.",
        "agent": "Work for a Prefect server.",
        "retire": "Stop expecting results from an agent.",
        "alerts": "Check where alerts go, or send a test message.",
    },
    "Set up and maintain": {
        "init": "Write a starter suite.",
        "doctor": "Say what can run here, and what makes this machine noisy.",
        "export": "Write workloads as ONNX backend-test folders.",
        "import": "Append outside history, or bundles from another machine.",
        "exclude": "Leave a bad run out of detection.",
        "rebuild": "Make the warehouse again from the home's files.",
    },
}
_ENTRIES = {"import": "import_:command", "findings": "findings:app"}


def make_app() -> "App":
    """Commands are registered by name, so only the one that runs is imported."""
    from cyclopts import App, Parameter

    app = App(
        name="nightlap",
        help=SUMMARY,
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for commands in COMMANDS.values():
        for name, summary in commands.items():
            app.command(f"{__package__}.{_ENTRIES.get(name, f'{name}:command')}", name=name, help=summary)
    return app


def run_command(arguments: Sequence[str]) -> int:
    try:
        with interruptible():
            return _dispatch(list(arguments))
    except UserError as error:
        return _fail(str(error), error.exit_status)
    except NotMeasured as error:
        return _fail(f"{error.status}: {error.reason}", status_exit(error.status))
    except KeyboardInterrupt:
        return _fail("interrupted.", 128 + signal.SIGINT)
    except BrokenPipeError:
        # Python would complain once more as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        return _explain(error)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under cron the locale may be ASCII, and a model's name may not be.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run_command(sys.argv[1:])
    # Python would scan every imported object several times as it exits, which takes `run` a second.
    gc.freeze()
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    if arguments in ([], ["--help"], ["-h"]):
        # Importing cyclopts and rich would take most of this command's time.
        print(_overview())
        return EXIT_OK
    from cyclopts import CycloptsError

    try:
        return int(make_app()(arguments, exit_on_error=False, print_error=False) or EXIT_OK)
    except CycloptsError as error:
        raise UserError(str(error)) from error


def _overview() -> str:
    groups = (
        "\n".join([f"{title}:", *(f"  {name:10}{summary}" for name, summary in commands.items())])
        for title, commands in COMMANDS.items()
    )
    more = "`nightlap COMMAND --help` lists a command's flags, and `nightlap --version` prints the version."
    return "\n\n".join(["Usage: nightlap COMMAND", SUMMARY, *groups, more])


def _explain(error: Exception) -> int:
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        if error.errno in DISK_FULL:
            fix = "What was already stored is safe. Free some space and run the command again."
            return _fail(f"The disk is full{where}. {fix}", EXIT_INTERNAL)
        if error.errno in (errno.EACCES, errno.EROFS):
            return _fail(f"{error.strerror}{where}. Grant access, or choose another path.", EXIT_USAGE)
    print(redact("".join(traceback.format_exception(error))), file=sys.stderr)
    return _fail("This is a fault in nightlap. Please report it with the traceback above.", EXIT_INTERNAL)


def _fail(message: str, status: int) -> int:
    print(f"nightlap: {redact(message)}", file=sys.stderr)
    return status
