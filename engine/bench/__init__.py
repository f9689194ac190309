"""Environments, validation, timing and races."""
