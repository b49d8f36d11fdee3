"""The `s3` and `azure_blob` endpoints, on obstore, which loads only when a store is needed."""
