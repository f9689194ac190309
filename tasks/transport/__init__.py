"""Carrying bundles from an agent to the warehouse as Prefect artifacts, until a receipt comes back."""
