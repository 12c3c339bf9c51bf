"""One attempt at a test: its states, the processes behind them, and the verdict."""
