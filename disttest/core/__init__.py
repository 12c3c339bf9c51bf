"""What every other package shares: ids, patterns, results, conditions, YAML and text."""
