"""Suites: from TOML files and command-line sources to workloads and targets."""
