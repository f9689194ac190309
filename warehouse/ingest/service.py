"""What the warehouse can't learn from bundles: the server's view of each agent, who is retired, and
whether alerts get through. Each is a small file in the home."""

from pathlib import Path

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime

from ...engine.core.home import Home
from ...engine.core.records.base import Record, utc_now
from ..storage.connection import naive_utc
from ..storage.documents import read_document, write_document


class DeployedSchedule(Record):
    since: AwareDatetime
    cron: str
    timezone: str


class FailedNight(Record):
    """A whole night whose flow run didn't end as Completed. Its results may all be there even so."""

    run_id: str
    began_at: AwareDatetime
    state: str
    """As Prefect names it: Failed, Crashed or Cancelled."""
    message: str = ""
    is_retry: bool = False


class AgentStatus(Record):
    suite: str | None = None
    """The deployed suite's name, unless the deployment holds only a path on the agent."""
    schedules: list[DeployedSchedule] = []
    """The deployed one last, after those that it replaced."""
    failed: FailedNight | None = None
    """The latest night that has ended, if it failed."""
    running_since: AwareDatetime | None = None
    missed_at: AwareDatetime | None = None
    """When the latest night was due that should have begun by now, and hasn't."""


class ServerView(Record):
    """What `publish` last saw on the Prefect server."""

    seen_at: AwareDatetime | None = None
    agents: dict[str, AgentStatus] = {}


class _Retirements(Record):
    agents: dict[str, AwareDatetime] = {}


class _Deliveries(Record):
    problems: list[str] = []


def load_server_view(home: Home) -> ServerView:
    path = _path(home, "server")
    return (read_document(home, path, ServerView) if path.exists() else None) or ServerView()


def save_server_view(home: Home, view: ServerView) -> None:
    write_document(home, _path(home, "server"), view)


def load_retirements(home: Home) -> dict[str, AwareDatetime]:
    path = _path(home, "retired")
    stored = read_document(home, path, _Retirements) if path.exists() else None
    return dict(stored.agents) if stored else {}


def set_retired(home: Home, agent: str, retired: bool) -> None:
    others = {name: moment for name, moment in load_retirements(home).items() if name != agent}
    agents = others | {agent: utc_now()} if retired else others
    write_document(home, _path(home, "retired"), _Retirements(agents=agents))


def retired_agents(db: DuckDBPyConnection, home: Home) -> set[str]:
    """Those that were retired, and haven't begun a night since."""
    query = "SELECT 1 FROM runs WHERE agent = ? AND started_at > ? AND NOT ad_hoc AND NOT excluded LIMIT 1"
    return {
        agent
        for agent, moment in load_retirements(home).items()
        if not db.execute(query, [agent, naive_utc(moment)]).fetchall()
    }


def delivery_problems(home: Home) -> list[str]:
    """Why alerts or the heartbeat didn't get through when they were last tried."""
    path = _path(home, "deliveries")
    stored = read_document(home, path, _Deliveries) if path.exists() else None
    return stored.problems if stored else []


def save_delivery_problems(home: Home, problems: list[str]) -> None:
    if problems != delivery_problems(home):
        write_document(home, _path(home, "deliveries"), _Deliveries(problems=problems))


def _path(home: Home, name: str) -> Path:
    return home.root / "service" / f"{name}.json"
