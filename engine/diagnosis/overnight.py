"""Explaining a night's new faults on its agent, within a limit that holds whatever a search does.

Each search is a process of its own, which keeps its best so far in a file and is killed when its time is up:

    python -m nightlap.engine.diagnosis.overnight HOME CASE_ID ENDS_AT
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic

import psutil

from ..core.deadline import deadline
from ..core.errors import NotMeasured, UserError
from ..core.files import write_atomically
from ..core.home import Home
from ..core.records.explanation import Explanation, case_id
from ..core.text import redact
from ..measure.host_lock import host_lock
from ..measure.steps import Pipeline
from ..runtimes.probes import close_shared_probes
from ..runtimes.reasons import one_line
from .cases import Case, new_cases
from .search import Search

_FOUND = "found.json"
_LEAST_SHARE_SECONDS = 150
"""A few searches that reach a remedy are worth more than many that don't."""
_CLOSING_SECONDS = 3
"""How long before it would be killed a search stops by itself, to write what it has."""


def explain_night(night: Pipeline, limit_seconds: float) -> Iterator[list[Explanation]]:
    """Yields what each search found as it ends, and last the cases that there was no time for."""
    ends_at = monotonic() + min(limit_seconds, night.seconds_left)
    waiting = new_cases(night)
    for case in waiting:
        case.write(night.home)
    while waiting and (left_seconds := ends_at - monotonic()) > 0:
        share_seconds = max(left_seconds / len(waiting), min(left_seconds, _LEAST_SHARE_SECONDS))
        case = waiting.pop(0)
        night.listener.step(f"explaining {case.workload.name} on {case.bad.target.name}")
        yield [_for_the_warehouse(case, night.home, _searched(night, case, monotonic() + share_seconds))]
    if waiting:
        yield [_for_the_warehouse(case, night.home, _out_of_time(case.unexplained)) for case in waiting]


def _searched(night: Pipeline, case: Case, ends_at: float) -> Explanation:
    close_shared_probes()
    with ExitStack() as stack:
        try:
            with deadline(ends_at - monotonic(), "The host stayed busy."):
                stack.enter_context(host_lock(night.listener.step))
        except NotMeasured:
            return _out_of_time(case.unexplained)
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="nightlap-", ignore_cleanup_errors=True)
        )
        log = Path(scratch, "log")
        status = _run([str(night.home.root), case_id(case.measurement_id), str(ends_at)], log, ends_at)
        path = case.folder(night.home) / _FOUND
        found = Explanation.model_validate_json(path.read_bytes()) if path.exists() else case.unexplained
        if status is None:
            return _out_of_time(found)
        if status == 0:
            return found
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        why = f"Its process was killed by signal {-status}." if status < 0 else one_line(last_words)
        return found.model_copy(update={"stopped": "error", "error": why})


def _run(arguments: list[str], log: Path, ends_at: float) -> int | None:
    """The search's exit status, or None if it had to be killed. Nothing that it started outlives it."""
    # This process holds the host's lock for it.
    own = {"NIGHTLAP_HOST_LOCK": str(log.with_name("host.lock")), "TMPDIR": str(log.parent)}
    with log.open("wb") as output:
        # It stays in this process group, which is what Prefect signals to cancel a run.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | own,
        )
    try:
        return process.wait(ends_at - monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            search = psutil.Process(process.pid)
            # Stopped first, so that it starts nothing while its children are listed.
            search.suspend()
            for each in (*search.children(recursive=True), search):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def _out_of_time(found: Explanation) -> Explanation:
    return found.model_copy(update={"stopped": "budget"})


def _for_the_warehouse(case: Case, home: Home, found: Explanation) -> Explanation:
    texts = {key: redact(text) for key in ("reason", "error") if (text := getattr(found, key))}
    notes = [redact(note) for note in found.notes]
    command = f"nightlap explain {case_id(case.measurement_id)}{home.flag}"
    origin = {"measurement_id": case.measurement_id, "command": command}
    return found.model_copy(update={**texts, **origin, "notes": notes})


def _main(root: str, id_: str, ends_at: str) -> None:
    """`ends_at` is on the monotonic clock, which all of a host's processes share."""
    home = Home(Path(root))
    case = Case.find(home, id_)
    assert case
    folder = case.folder(home)

    def keep(found: Explanation) -> None:
        write_atomically(folder / _FOUND, found.model_dump_json())

    try:
        search = Search(home, float(ends_at) - monotonic() - _CLOSING_SECONDS)
        keep(case.explain(search, folder / "reproducer", keep))
    except (NotMeasured, UserError) as error:
        sys.exit(" ".join(str(error).split()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
