"""The database's files and schema, and the home's other files."""
