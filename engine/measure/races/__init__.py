"""Races: two builds take turns on the same cores, so that the machine's noise falls on both alike."""
