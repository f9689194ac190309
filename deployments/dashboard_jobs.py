"""The dashboard's work on the warehouse. Each job has a process of its own, since it takes seconds of the
processor, which the server owes to Prefect's API."""

import time
import traceback
from contextlib import suppress
from http import HTTPStatus
from typing import Literal

from filelock import Timeout
from pydantic import BaseModel, ConfigDict, Field

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.text import printable, redact

_WRITER_SECONDS = 5
_UNRECORDED = "Nothing was recorded."


class TriageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Literal["accept", "dismiss", "reopen"]
    findings: dict[str, str] = Field(min_length=1)
    """By its whole id, the state in which the reader saw each."""
    note: str = ""


class JobReply(BaseModel):
    status: int = HTTPStatus.OK
    message: str = ""


class _ConflictError(UserError):
    """The page is behind the findings on file."""


def run_job(home: Home, request: str) -> JobReply:
    """Carry out the request for triage, if there is one, and write the report again."""
    from ..dashboards.report import write_report

    recorded: list[str] = []
    try:
        if request:
            _triage(home, TriageRequest.model_validate_json(request), recorded)
        write_report(home)
    except Timeout:
        message = f"The warehouse is busy with other work. {_UNRECORDED} Try again in a moment."
        return JobReply(status=HTTPStatus.SERVICE_UNAVAILABLE, message=message)
    except _ConflictError as error:
        return JobReply(status=HTTPStatus.CONFLICT, message=f"{error} {_UNRECORDED}")
    except Exception as error:
        why = redact(str(error) if isinstance(error, UserError | OSError) else repr(error))
        if not isinstance(error, UserError):
            traceback.print_exc()
        if recorded:
            why = f"The decision is recorded, but the gate or the dashboard isn't up to date: {why}"
        elif request:
            why = f"{why.rstrip('.')}. {_UNRECORDED}"
        return JobReply(status=HTTPStatus.INTERNAL_SERVER_ERROR, message=why)
    return JobReply()


def _triage(home: Home, request: TriageRequest, recorded: list[str]) -> None:
    from ..warehouse.findings.finding import Finding
    from ..warehouse.findings.triage import decide, reopen
    from ..warehouse.updates import triage

    def act(locked: Home) -> list[Finding]:
        _refuse_conflicts(locked, request)
        ids, note = list(request.findings), printable(request.note.strip()) or None
        if request.action == "reopen":
            decided = reopen(locked, ids)
        else:
            decided = decide(locked, ids, "accepted" if request.action == "accept" else "dismissed", note)
        recorded.extend(finding.id for finding in decided)
        return decided

    gives_up_at = time.monotonic() + _WRITER_SECONDS
    while time.monotonic() < gives_up_at:
        with suppress(Timeout):
            triage(home, act, wait=False)
            return
        time.sleep(0.2)
    triage(home, act, wait=False)


def _refuse_conflicts(home: Home, request: TriageRequest) -> None:
    """One reader's decision mustn't replace another's, which they never saw."""
    from ..warehouse.findings.store import load_findings

    on_file = {finding.id: finding for finding in load_findings(home)}
    for id_, seen in request.findings.items():
        if (finding := on_file.get(id_)) is None:
            raise _ConflictError(f'There is no finding "{id_[:40]}". Its run may have been excluded.')
        if finding.state != seen:
            note = f', with the note "{finding.note}"' if finding.note else ""
            raise _ConflictError(f"Since this page was loaded, {id_} has become {finding.state}{note}.")
