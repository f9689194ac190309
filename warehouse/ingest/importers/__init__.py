"""Bringing in history that was measured elsewhere."""
