"""Outputs frozen from the second opinion. They stay in the home, so that no upgrade changes them."""

import json
from pathlib import Path

from ....probe.values import read_values, write_values
from ...core.errors import NotMeasured
from ...core.files import replacing, write_atomically
from ...core.home import FORMAT_VERSION, Home, refuse_newer
from ...core.records.base import fingerprint, utc_now
from ...models.prepared import DataSet, ReadyBuild
from ...models.value_cache import digest
from .expectation import Expectation
from .second_opinion import unoptimised_outputs


def frozen(
    second: ReadyBuild, data_set: DataSet, home: Home, why: str | None, run_id: str | None
) -> Expectation:
    """`why` says what kept a better reference from judging."""
    name = fingerprint([second.prepared.model.sha256, digest(read_values(data_set.inputs))])
    json_file, values = home.root / "frozen" / f"{name}.json", home.root / "frozen" / f"{name}.values"
    if new := not json_file.exists():
        try:
            _freeze(second, data_set, home, values, run_id)
        except NotMeasured as error:
            return Expectation({}, "none", f"{why} Nor can onnxruntime judge: {error.reason[:200]}")
    try:
        metadata = json.loads(json_file.read_text())
        refuse_newer(metadata["format_version"], json_file)
        version, day = metadata["runtime_version"], metadata["frozen_at"][:10]
        note = f"{why} Outputs were frozen from onnxruntime {version} on {day}."
        same_run = run_id is not None and run_id == metadata["run_id"]
        return Expectation(read_values(values), "frozen", note, provisional=new or same_run)
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        raise NotMeasured(
            "invalid",
            f"The frozen outputs {values} are damaged. Restore them, or delete {json_file} to freeze anew.",
        ) from error


def _freeze(second: ReadyBuild, data_set: DataSet, home: Home, values: Path, run_id: str | None) -> None:
    prepared, outputs = second.prepared, unoptimised_outputs(second, data_set)
    home.create()
    with replacing(values) as draft:
        write_values(draft, outputs)
    metadata = {
        "format_version": FORMAT_VERSION,
        "workload": prepared.workload.name,
        "model_sha256": prepared.model.sha256,
        "runtime_version": second.environment.runtime_version,
        "frozen_at": utc_now().isoformat(),
        "run_id": run_id,
    }
    # The metadata comes last: without it, the values count as never frozen.
    write_atomically(values.with_suffix(".json"), json.dumps(metadata, indent=2) + "\n")
