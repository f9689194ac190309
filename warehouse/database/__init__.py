"""The database's files: the writer's private one, and the read-only copies that clients open."""
