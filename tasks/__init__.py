"""Prefect tasks: retries, time-outs, artifacts and alerts around the layers below."""
