"""Holding a rank or a stream back, under `hunt` and `run --delay`. No other run imports this."""
