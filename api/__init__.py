"""The Python interface. The commands call it too, so the two can't drift apart."""
