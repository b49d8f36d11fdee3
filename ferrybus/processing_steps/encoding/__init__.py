"""The `encoding` step."""
