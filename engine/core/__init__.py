"""What every layer shares: records, metrics, bundles, errors and the home."""
