"""Searches built on the steps below, which say why something changed or fails."""
