"""YAML files to validated values: conditions, machines and a project's defaults."""
