from support.server import prefect_api, start
from support.webgpu import webgpu

__all__ = ["prefect_api", "start", "webgpu"]
