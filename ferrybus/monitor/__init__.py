"""The monitor: filtered events by mail."""
