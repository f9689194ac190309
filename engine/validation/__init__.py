"""Whether a build's outputs are right: references, tolerances and comparisons."""
