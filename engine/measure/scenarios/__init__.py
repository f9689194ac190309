"""Ways to measure a model beyond one call at a time. Each is an entry point in `nightlap.scenarios`."""
