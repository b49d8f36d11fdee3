"""Opening the log and the stored content, and holding them against the configuration."""
