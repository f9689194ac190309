"""The `nightlap` command: one module per command, and terminal rendering."""
