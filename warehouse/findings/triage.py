"""Accepting and dismissing findings, and taking either back."""

from collections.abc import Sequence

from ...engine.core.errors import UserError
from ...engine.core.home import Home
from ...engine.core.records.base import utc_now
from .finding import Finding
from .store import Decision, Triage, load_findings, load_ledger, load_triage, save_triage, triage_path


def decide(home: Home, ids: Sequence[str], decision: Decision, note: str | None) -> list[Finding]:
    """Record a decision on these findings or groups. If any id is wrong, nothing is recorded."""
    triage = load_triage(home)
    untriaged = {finding.id: finding for finding in load_ledger(home, triage)}
    chosen = _choose(home, ids)
    if decision == "accepted" and all(finding.state == "recovered" for finding in chosen):
        raise UserError(f"{', '.join(ids)} has recovered, so there is nothing left to accept.")
    chosen = [finding for finding in chosen if decision == "dismissed" or finding.state != "recovered"]
    for finding in chosen:
        earlier = triage.get(finding.id)
        kept = earlier.note if earlier and earlier.decision == decision and note is None else note
        save_triage(
            home, Triage(decision=decision, note=kept, decided_at=utc_now(), finding=untriaged[finding.id])
        )
    return _now(home, chosen)


def reopen(home: Home, ids: Sequence[str]) -> list[Finding]:
    triage = load_triage(home)
    chosen = [finding for finding in _choose(home, ids) if finding.id in triage]
    if not chosen:
        raise UserError(f"Nobody accepted or dismissed {', '.join(ids)}, so there is nothing to take back.")
    for finding in chosen:
        triage_path(home, finding.id).unlink()
    return _now(home, chosen)


def _now(home: Home, chosen: list[Finding]) -> list[Finding]:
    ids = {finding.id for finding in chosen}
    return [finding for finding in load_findings(home) if finding.id in ids]


def _choose(home: Home, ids: Sequence[str]) -> list[Finding]:
    if not ids:
        raise UserError(f"Give the id of a finding or a group. To list them:  nightlap findings{home.flag}")
    findings = load_findings(home)
    return list({finding.id: finding for typed in ids for finding in _named(home, findings, typed)}.values())


def _named(home: Home, findings: list[Finding], typed: str) -> list[Finding]:
    """The finding, or the members of the group, whose id starts with `typed`."""
    ids = {id_ for finding in findings for id_ in (finding.id, finding.group) if id_}
    fitting = sorted(id_ for id_ in ids if typed and id_.startswith(typed.lower()))
    if not fitting:
        raise UserError(
            f'No finding or group has the id "{typed}". To list them:  nightlap findings --all{home.flag}'
        )
    if len(fitting) > 1:
        raise UserError(f'{len(fitting)} ids start with "{typed}", such as {fitting[0]}. Give more of it.')
    return [finding for finding in findings if fitting[0] in (finding.id, finding.group)]
