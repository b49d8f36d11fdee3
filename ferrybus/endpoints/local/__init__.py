"""The `file` endpoint: folders on this machine."""
