"""The database's shape: numbered migrations for the tables, and the views with their comments."""
