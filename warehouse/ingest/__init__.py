"""Appending bundles and imported history to the database."""
