"""Finding the best way to run a model on this machine."""
