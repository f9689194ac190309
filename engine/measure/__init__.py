"""The steps of one series: timing, scenarios and races, and the machine that they run on."""
