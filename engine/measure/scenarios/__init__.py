"""Ways to measure a model beyond one call at a time. Each is a `Scenario` in the group `nightlap.scenarios`."""
