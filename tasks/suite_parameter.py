"""How a suite reaches an agent: in the deployment's parameters, with its secrets in a Secret block."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from prefect.blocks.system import Secret

from ..engine.core.errors import UserError
from ..engine.core.home import refuse_newer
from ..engine.core.text import redact
from ..engine.suite.loading import BUILTIN, load_suite, parse_suite
from ..engine.suite.settings import Alerts
from ..engine.suite.suite import Suite
from .flow_runs import this_deployment

SuiteParameter = dict[str, Any] | str | None
"""A packed suite; or the path of a suite file on the agent; or nothing, for the built-in suite."""

URLS_BLOCK = "nightlap-urls"
ALERTS_BLOCK = "nightlap-alerts"
# Prefect refuses parameters above 512 KiB.
_MOST_BYTES = 500_000
# The format in which the parameter last changed, so that an agent that isn't upgraded yet keeps measuring.
_OLDEST_READER = 1


@dataclass(frozen=True)
class PackedSuite:
    parameter: dict[str, Any]
    urls: dict[str, str] = field(repr=False)
    """Each URL that holds a credential, by the blanked form that stands for it in the parameter."""


def pack_suite(data: Mapping[str, Any], path: Path) -> PackedSuite:
    """Split a suite's TOML tables into what may be shown and what may not. Agents get no `[alerts]`."""
    urls: dict[str, str] = {}

    def blank(text: str) -> str:
        shown = redact(text)
        if shown == text:
            return text
        while urls.setdefault(shown, text) != text:
            shown += "*"
        return shown

    tables = _map_text({key: table for key, table in data.items() if key != "alerts"}, blank)
    # As text, since Prefect gives its own meaning to some keys, and has no NaN or infinity.
    parameter = {
        "format_version": _OLDEST_READER,
        # In full, since the commands that findings suggest are run from any folder.
        "file": str(path.absolute()),
        "tables": json.dumps(tables, default=str),
    }
    if (size_bytes := len(json.dumps(parameter))) > _MOST_BYTES:
        raise UserError(
            f"{path} comes to {size_bytes:,} bytes, and a deployment carries {_MOST_BYTES:,}. "
            "Move literal input values to files, or use sweeps."
        )
    return PackedSuite(parameter | {"urls": sorted(urls)}, urls)


def open_suite(parameter: SuiteParameter) -> Suite:
    """The suite on this machine. Its paths resolve against `NIGHTLAP_ROOT`."""
    root = Path(os.environ.get("NIGHTLAP_ROOT", ".")).expanduser().absolute()
    if not isinstance(parameter, dict):
        return load_suite(root / Path(parameter).expanduser() if parameter else BUILTIN)
    try:
        refuse_newer(parameter["format_version"], "The deployment")
        urls = _load_secret(URLS_BLOCK) if parameter["urls"] else {}
        real = {shown: urls[shown] for shown in parameter["urls"]}
        tables = _map_text(json.loads(parameter["tables"]), lambda text: real.get(text, text))
        return parse_suite(tables, root, parameter["file"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError("The deployment's suite is incomplete. Run `nightlap deploy` again.") from error


def suite_of_run(parameter: SuiteParameter) -> Suite:
    """A run keeps the edition that was deployed when it was queued, whose secrets may be gone by now."""
    deployment = this_deployment() if isinstance(parameter, dict) else None
    return open_suite(deployment.parameters.get("suite") if deployment else parameter)


@contextmanager
def replacing_secrets(packed: PackedSuite, alerts: Alerts) -> Iterator[None]:
    """The old edition's URLs stay until the block has given every deployment the new one."""
    former = _load_secret(URLS_BLOCK)
    _save_secret(URLS_BLOCK, former | packed.urls)
    # An older warehouse would refuse a key that it doesn't know, even an empty one.
    _save_secret(ALERTS_BLOCK, alerts.model_dump(exclude_defaults=True))
    yield
    if former.keys() - packed.urls.keys():
        _save_secret(URLS_BLOCK, packed.urls)


def open_alerts(suite_file: str | None) -> Alerts:
    """The `[alerts]` of a suite file on this machine, or else those that `deploy` stored."""
    return open_suite(suite_file).alerts if suite_file else Alerts.model_validate(_load_secret(ALERTS_BLOCK))


def _save_secret(name: str, value: dict[str, Any]) -> None:
    # Prefect blanks a text, but would show the values of a table.
    Secret(value=json.dumps(value)).save(name, overwrite=True)


def _load_secret(name: str) -> dict[str, Any]:
    try:
        return cast(dict[str, Any], cast(Secret[Any], Secret.load(name)).get())
    except ValueError:
        return {}


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
