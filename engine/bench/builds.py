"""Turning a night's workloads and targets into builds that are ready to run."""

from collections.abc import Callable

from ..errors import NotMeasured
from ..models.prepare import prepare
from ..models.prepared import Prepared, Progress
from ..suite.target import Target
from ..suite.workload import Workload
from .environments.environment import Environment
from .environments.resolve import resolve_environment
from .listener import Listener
from .ready import ReadyBuild


class Builds:
    """Resolves each target once, and prepares a workload once for all its targets. Failures are kept too."""

    def __init__(
        self,
        listener: Listener,
        resolve: Callable[[Target], Environment] = resolve_environment,
        prepare: Callable[[Workload, Progress], Prepared] = prepare,
    ) -> None:
        self._listener, self._resolve, self._prepare = listener, resolve, prepare
        self._environments: dict[str, Environment | NotMeasured] = {}
        self._latest: tuple[Workload, Prepared | NotMeasured] | None = None

    def ready(self, workload: Workload, target: Target) -> ReadyBuild:
        # The environment comes first, so that nothing is downloaded for a device that isn't here.
        if isinstance(environment := self._environment(target), NotMeasured):
            raise NotMeasured(environment.status, environment.reason)
        if isinstance(prepared := self._prepared(workload), NotMeasured):
            raise NotMeasured(prepared.status, prepared.reason)
        return ReadyBuild(prepared, target, environment)

    def _environment(self, target: Target) -> Environment | NotMeasured:
        if target.name not in self._environments:
            self._listener.step("resolving the environment")
            try:
                self._environments[target.name] = self._resolve(target)
            except NotMeasured as error:
                self._environments[target.name] = error
        return self._environments[target.name]

    def _prepared(self, workload: Workload) -> Prepared | NotMeasured:
        if self._latest is None or self._latest[0] != workload:
            self._listener.step("preparing the model")
            try:
                self._latest = workload, self._prepare(workload, self._listener.download)
            except NotMeasured as error:
                self._latest = workload, error
        return self._latest[1]
