"""What every other package shares: ids, patterns, results, machine facts, YAML and text."""
