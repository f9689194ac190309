"""`nightlap deploy`: put a suite's schedules on a Prefect server that already exists."""

from pathlib import Path
from typing import TYPE_CHECKING

from .options import JsonOption
from .render.output import out, print_json, table

if TYPE_CHECKING:
    from ..deployments.plan import DeploymentPlan

_MOST_FILES = 20


def command(suite: Path | None = None, /, *, json: JsonOption = False) -> int:
    """Put a suite's pools, deployments and schedules on the server at PREFECT_API_URL.

    Run it again after each edit of the suite. `nightlap agent` does the work.

    Parameters
    ----------
    suite
        A suite file. By default the built-in suite.
    """
    from ..deployments.connection import connected
    from ..deployments.plan import DeploymentPlan

    plan = DeploymentPlan.read(suite)
    with connected() as client:
        from ..deployments.deploy import deploy

        agents = deploy(client, plan)
    rows = [
        {"agent": agent, "pool": pool, "series": len(plan.suite.pairs(agent, pool))}
        for agent, pool in agents.items()
    ]
    files = plan.local_files()
    if json:
        print_json({"suite": plan.suite.name, "next_run": plan.next_run(), "agents": rows, "files": files})
        return 0
    shown = table("deployment", "series", "to work for it", right=["series"])
    for agent, pool in agents.items():
        start = f"nightlap agent --pool {pool}" + (f" --agent {agent}" if agent != pool else "")
        shown.add_row(f"nightly/{agent}", str(len(plan.suite.pairs(agent, pool))), start)
    shown.add_row("publish/warehouse", "", "nightlap agent --pool warehouse")
    out.print(shown)
    out.print(f"\nNext run: {next_run_text(plan)}")
    if files:
        out.print("\nThese files aren't stored on the server. Each agent needs them, relative to its --root:")
        more = [f"and {len(files) - _MOST_FILES} more (--json lists all)"] if len(files) > _MOST_FILES else []
        out.print("\n".join(f"  {name}" for name in [*files[:_MOST_FILES], *more]))
    return 0


def next_run_text(plan: "DeploymentPlan") -> str:
    return f"{plan.next_run():%Y-%m-%d %H:%M} {plan.schedule.timezone}"
