"""The whole configuration as one model, and what is done with it."""
