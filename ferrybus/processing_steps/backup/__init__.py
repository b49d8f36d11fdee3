"""The `backup` step."""
