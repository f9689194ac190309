"""Outputs frozen from an unoptimised onnxruntime. They stay in the home, so that no upgrade changes them."""

import json
from pathlib import Path

from ....probe.values import read_values, write_values
from ...core.errors import NotMeasured
from ...core.files import replacing, write_atomically
from ...core.home import FORMAT_VERSION, Home, refuse_newer
from ...core.records.base import fingerprint, utc_now
from ...models.prepared import DataSet, Prepared
from ...models.value_cache import digest
from ...runtimes.environment import host_environment
from ...runtimes.unoptimised import unoptimised_reference
from .expectation import Expectation


def frozen(
    prepared: Prepared, data_set: DataSet, home: Home, why: str | None, run_id: str | None
) -> Expectation:
    """`why` says what kept a better reference from judging."""
    name = fingerprint([prepared.model.sha256, digest(read_values(data_set.inputs))])
    label, values = home.root / "frozen" / f"{name}.json", home.root / "frozen" / f"{name}.values"
    if new := not label.exists():
        try:
            _freeze(prepared, data_set, home, values, run_id)
        except NotMeasured as error:
            return Expectation({}, "none", f"{why} Nor can onnxruntime judge: {error.reason[:200]}")
    try:
        facts = json.loads(label.read_text())
        refuse_newer(facts["format_version"], label)
        version, day = facts["runtime_version"], facts["frozen_at"][:10]
        note = f"{why} Outputs were frozen from onnxruntime {version} on {day}."
        same_run = run_id is not None and run_id == facts["run_id"]
        return Expectation(read_values(values), "frozen", note, provisional=new or same_run)
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        raise NotMeasured(
            "invalid",
            f"The frozen outputs {values} are damaged. Restore them, or delete {label} to freeze anew.",
        ) from error


def _freeze(prepared: Prepared, data_set: DataSet, home: Home, values: Path, run_id: str | None) -> None:
    with unoptimised_reference(prepared.model.path, prepared.workload) as probe:
        outputs = probe.run(data_set.inputs)
    home.create()
    with replacing(values) as draft:
        write_values(draft, outputs)
    facts = {
        "format_version": FORMAT_VERSION,
        "workload": prepared.workload.name,
        "model_sha256": prepared.model.sha256,
        "runtime_version": host_environment().runtime_version,
        "frozen_at": utc_now().isoformat(),
        "run_id": run_id,
    }
    # The label comes last: without one, the values count as never frozen.
    write_atomically(values.with_suffix(".json"), json.dumps(facts, indent=2) + "\n")
