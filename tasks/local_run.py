"""What `nightlap run` hands to the flows that it calls, and gets back from them.

None of it can be a flow's parameter: a suite may be larger than Prefect allows, and may hold secrets.
"""

from contextvars import ContextVar
from dataclasses import dataclass, field

from ..engine.core.home import Home
from ..engine.measure.listener import Listener
from ..engine.measure.steps import Results
from ..engine.suite.suite import Suite
from ..warehouse.checks.check import Checked
from .alerts import Delivery


@dataclass
class LocalRun:
    suite: Suite
    home: Home
    listener: Listener
    nights: list[Results] = field(default_factory=list)
    explained_seconds: float = 0
    published: tuple[Checked, Delivery] | None = None


local_run: ContextVar[LocalRun | None] = ContextVar("local_run", default=None)
"""Unset in a deployed run, which takes its suite from the server and its home from the environment."""
