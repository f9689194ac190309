"""An example of a plug-in for nightlap."""
