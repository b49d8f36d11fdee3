"""Events, the log that holds them, and stored content."""
