"""The runtimes: their environments and devices, and the probe's client."""
