"""What a user can do to a home besides checking it. Each is one turn as the writer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..engine.core.errors import UserError, suggest
from ..engine.core.home import Home
from .checks.check import check, check_gate
from .checks.results import store_gates
from .findings.detect import detect, store_findings
from .findings.finding import Finding
from .ingest.append import append, has_results
from .ingest.exclusions import exclude_run, find_run, include_run
from .ingest.importers.history import Imported, read_files, store_files
from .ingest.importers.options import ImportOptions
from .ingest.service import load_server_view, set_retired
from .storage.connection import fetch_value
from .storage.writer import Warehouse, writing


@dataclass(frozen=True)
class ExclusionResult:
    run_id: str
    measurement_count: int
    findings: list[Finding]
    warnings: list[str]


def refresh(home: Home, *, rebuild: bool = False, wait: bool = True) -> Warehouse:
    """Publish what the home's files hold, without judging any of it."""
    with writing(home, rebuild=rebuild, wait=wait) as warehouse:
        _load_files(warehouse)
    return warehouse


def rebuild(home: Home) -> Warehouse:
    _require_results(home, "results to rebuild from")
    return refresh(home, rebuild=True)


def import_files(home: Home, paths: Sequence[Path], options: ImportOptions) -> Imported:
    """All are read before anything is written, so a bad row imports nothing."""
    with read_files(paths, options) as offered, writing(home) as warehouse:
        _load_files(warehouse)
        return store_files(warehouse, offered)


def exclude(home: Home, run_id: str, note: str | None = None, undo: bool = False) -> ExclusionResult:
    if undo and note is not None:
        raise UserError("--undo removes the exclusion and its note, so it takes no --note.")
    _require_results(home, "runs")
    with writing(home) as warehouse:
        _load_files(warehouse)
        run_id = find_run(warehouse.db, home, run_id)
        if undo:
            include_run(home, run_id)
        else:
            exclude_run(home, run_id, note)
        append(warehouse)
        findings = detect(warehouse)
        check_gate(warehouse)
        count = fetch_value(warehouse.db, "SELECT count(*) FROM measurements WHERE run_id = ?", [run_id])
    return ExclusionResult(run_id, count, findings, warehouse.warnings)


def retire(home: Home, agent: str, undo: bool = False) -> None:
    """Stop expecting results from an agent, and check the home again without it."""
    _require_results(home, "agents")
    with writing(home) as warehouse:
        _load_files(warehouse)
        query = "SELECT agent FROM runs UNION SELECT agent FROM measurements"
        known = {name for (name,) in warehouse.db.sql(query).fetchall()} | load_server_view(
            home
        ).agents.keys()
        if agent not in known:
            raise UserError(f'{home.root} knows of no agent "{agent}". {suggest(agent, known)}')
        set_retired(home, agent, not undo)
    check(home)


def triage(home: Home, act: Callable[[Home], list[Finding]], *, wait: bool = True) -> list[Finding]:
    """Record a decision and run the gate again. Returns the findings that were decided on."""
    _require_results(home, "findings")
    with writing(home, wait=wait) as warehouse:
        decided = act(warehouse.home)
        _load_files(warehouse)
        check_gate(warehouse)
    return decided


def _load_files(warehouse: Warehouse) -> None:
    append(warehouse)
    store_findings(warehouse)
    store_gates(warehouse)


def _require_results(home: Home, what: str) -> None:
    if not has_results(home):
        raise UserError(f"{home.root} has no {what}. Give --home, or set NIGHTLAP_HOME.")
