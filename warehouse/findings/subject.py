"""What a finding was measured on, so that `explain` can run it again."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from ...engine.core.errors import UserError
from ...engine.core.records.build import Build
from ..storage.connection import fetch_rows
from .context import load_contexts
from .explanations import is_explainable
from .finding import Finding

_RUN = "SELECT suite_path FROM stored.runs JOIN measurements USING (run_id) WHERE measurement_id = ?"


@dataclass(frozen=True)
class Subject:
    suite: str | None
    """None for a model that was named on the command line."""
    bad: Build | None
    good: Build | None
    """The build before, where its runtime or its settings were others."""


def subject_of(db: DuckDBPyConnection, finding: Finding) -> Subject:
    """Raises `UserError` for a finding that no search on this machine can explain."""
    contexts = load_contexts(db, [finding.measurement_id, finding.previous_measurement_id])
    bad, good = (
        contexts[id_].build if id_ in contexts else None
        for id_ in (finding.measurement_id or "", finding.previous_measurement_id or "")
    )
    if not is_explainable(finding):
        raise UserError(
            f"{finding.id} is of the kind {finding.kind}, on {finding.metric}. "
            "explain takes a wrong output, a failure, or a regression in latency."
        )
    differs = bad and good and {"runtime", "settings"} & {*bad.differences(good)} and finding.cause != "model"
    if finding.kind == "regression" and not differs:
        raise UserError(
            f"The cause of {finding.id} is {finding.cause}, and explain searches a runtime and its settings. "
            "To find the operator that a new model spends more in, use `nightlap compare`."
        )
    runs = fetch_rows(db, _RUN, [finding.measurement_id])
    suite = runs[0]["suite_path"] if runs else None
    if suite and not Path(suite).is_file():
        command = finding.explanation and finding.explanation.command
        series = shlex.join(["SUITE", "--only", finding.workload, "--target", finding.target])
        good_release = f" --good {good.runtime_version}" if good and finding.cause == "runtime" else ""
        raise UserError(
            f"{finding.id} came from {suite}, which isn't here. On the agent {finding.agent}, run  "
            + (command or f"nightlap explain {series}{good_release}")
        )
    if not suite and not bad:
        raise UserError(f"No model is on record for {finding.id}. Give explain a model and --target instead.")
    return Subject(suite, bad, good if differs else None)
