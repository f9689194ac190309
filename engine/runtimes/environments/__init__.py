"""Python environments that hold a runtime at a given version."""
