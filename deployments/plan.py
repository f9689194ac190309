"""What a suite file asks of a server. It is read without Prefect, so a mistake is reported at once."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from ..engine.core.errors import UserError
from ..engine.core.files import sha256_of
from ..engine.core.records.base import utc_now
from ..engine.suite.answers import split_function
from ..engine.suite.loading import BUILTIN, parse_suite, read_toml
from ..engine.suite.schedule import scheduled_times
from ..engine.suite.settings import Schedule
from ..engine.suite.suite import Suite
from ..tasks.alerts import check_destinations

POOLS = ("cpu", "gpu", "warehouse")
_AGENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def check_agent_name(agent: str, pool: str | None) -> None:
    """The name is also that of a queue and of deployments."""
    if not _AGENT_NAME.fullmatch(agent) or agent == "default":
        raise UserError(
            f'"{agent}" can\'t name an agent. Use up to 64 letters, digits, dots, dashes and underscores, '
            'and not "default".'
        )
    if pool == "warehouse" and agent != pool:
        raise UserError("There is one warehouse, and it takes no name. Leave out --agent and NIGHTLAP_AGENT.")
    if agent in POOLS and pool not in (None, agent):
        raise UserError(f'The name "{agent}" belongs to the pool {agent}. Give the {pool} agent another.')


@dataclass(frozen=True)
class DeploymentPlan:
    path: Path
    tables: dict[str, Any]
    suite: Suite
    sha256: str

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """The plan for a suite file, or for the built-in suite."""
        path = path or BUILTIN
        if path.suffix.lower() != ".toml":
            raise UserError(f"{path} isn't a suite, which is a .toml file. `nightlap init` writes one.")
        tables = read_toml(path)
        plan = cls(path, tables, parse_suite(tables, path.absolute().parent, str(path)), sha256_of(path))
        for agent, pool in plan.agents({}).items():
            check_agent_name(agent, pool)
        plan.next_run()
        check_destinations(plan.suite.alerts)
        return plan

    @property
    def root(self) -> Path:
        return self.path.absolute().parent

    @property
    def schedule(self) -> Schedule:
        return self.suite.schedule or Schedule()

    def next_run(self) -> datetime:
        times = scheduled_times(self.schedule.cron, self.schedule.timezone, utc_now())
        if (first := next(times, None)) is None:
            raise UserError(f'{self.path}: the schedule "{self.schedule.cron}" never comes. Change its days.')
        return first.astimezone(ZoneInfo(self.schedule.timezone))

    def agents(self, joined: Mapping[str, str]) -> dict[str, str]:
        """The pool of `cpu`, of `gpu`, of the agents that have joined, and of those that a target names."""
        agents = {"cpu": "cpu", "gpu": "gpu", **joined}
        for target in self.suite.targets:
            for agent in target.agents:
                if agents.setdefault(agent, target.pool) != target.pool:
                    raise UserError(
                        f'{self.path}: target "{target.name}" needs a {target.pool} agent, and "{agent}" '
                        f"is a {agents[agent]} agent. Run two agents on that machine, with a name each."
                    )
        return agents

    @property
    def first_agent(self) -> str:
        """An agent that the suite gives work to, and one that needs no device if there is any."""
        target = min((target for _, target in self.suite.series), key=lambda target: target.pool != "cpu")
        return target.agents[0] if target.agents else target.pool

    def local_files(self) -> list[str]:
        """The files that the suite names and doesn't carry, so every agent needs a copy."""
        paths = {Path(name) for name in self._sources() if name and "://" not in name}
        return sorted(str(p.relative_to(self.root) if p.is_relative_to(self.root) else p) for p in paths)

    def _sources(self) -> Iterator[str | None]:
        for workload in self.suite.workloads:
            yield workload.model
            yield from (recipe.file for recipe in workload.inputs.values())
            yield from (expected.file for expected in workload.outputs.values())
            if quality := workload.quality:
                function = split_function(quality.data)
                yield str(function[0]) if function else quality.data
                if function := split_function(quality.metric or ""):
                    yield str(function[0])
        for target in self.suite.targets:
            yield target.python
            lists = [target.packages, *(each for each in target.options.values() if isinstance(each, list))]
            yield from (str(item) for items in lists for item in items if Path(str(item)).is_absolute())
