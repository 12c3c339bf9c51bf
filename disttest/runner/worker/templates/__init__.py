"""Processes that import once and fork on request, and what their imports fix for the forks."""
