"""Findings: changes in a series, with their evidence, cause and state."""
