"""A log and stored content behind a server's API, as a gateway sees them."""
