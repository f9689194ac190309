"""Models made from a few parameters. A generator is a table of params and a module with `design`."""

from .params import check_params

__all__ = ["check_params"]
