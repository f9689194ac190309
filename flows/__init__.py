"""Prefect flows, written as outlines."""
