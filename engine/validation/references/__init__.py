"""What a model's outputs should be, and how far that can be trusted."""

from .expectation import Expectation
from .trusted import expected_outputs

__all__ = ["Expectation", "expected_outputs"]
