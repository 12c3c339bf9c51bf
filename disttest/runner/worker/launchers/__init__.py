"""The processes that tests start themselves."""
