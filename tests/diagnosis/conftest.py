from support.server import prefect_api
from support.webhook import webhook

__all__ = ["prefect_api", "webhook"]
