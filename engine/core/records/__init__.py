"""The records that bundles hold. A stored field is never renamed or removed, and a new one has a default."""
