"""Making races happen: `hunt` searches for the delays, and `run --delay` repeats them."""
