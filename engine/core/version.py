"""The release, which lies here so that no layer has to import the package's public names for it."""

__version__ = "1.1.0"
