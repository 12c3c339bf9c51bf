"""Manifests, their settings, and the files that they name."""
