"""Watching a source, and starting a run when there is work. The rest of `transfer` does not know of it."""
