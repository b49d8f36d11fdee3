"""Crash-safe file transfers from YAML, on an event log."""

__version__ = "0.1.0"
