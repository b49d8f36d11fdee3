"""The `s3` and `azure_blob` endpoints."""
