import pytest

from support.server import prefect_api, start
from support.webgpu import webgpu
from support.webhook import webhook

__all__ = ["prefect_api", "start", "webgpu", "webhook"]


@pytest.fixture
def execute(prefect_api, tmp_path, monkeypatch):
    """Runs a flow run in this process as a worker's child would, and gives its last state.

    Each agent has a home of its own. The warehouse has `home`.
    """
    from prefect.flow_engine import run_flow
    from prefect.flows import load_flow_from_entrypoint

    monkeypatch.setenv("NIGHTLAP_ROOT", str(tmp_path))

    def executor(run_id):
        run = prefect_api.read_flow_run(run_id)
        deployment = prefect_api.read_deployment(run.deployment_id)
        with monkeypatch.context() as patch:
            if deployment.name != "warehouse":
                patch.setenv("NIGHTLAP_HOME", str(tmp_path / deployment.name))
            flow = load_flow_from_entrypoint(deployment.entrypoint)
            return run_flow(flow, flow_run=run, parameters=run.parameters, return_type="state")

    return executor
