"""Events that come from brokers."""
