"""Models made from a few parameters. Each is a `Generator` in the entry-point group `nightlap.generators`."""
