from support.server import prefect_api

__all__ = ["prefect_api"]
