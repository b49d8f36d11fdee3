"""Templates and environments: values that are written in one place and laid over those in another."""
