from support.server import prefect_api, start

__all__ = ["prefect_api", "start"]
