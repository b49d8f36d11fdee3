"""A file's bytes: reading them, taking them through the steps, and storing them."""
