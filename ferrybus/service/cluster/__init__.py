"""Several nodes on one log: who leads, and where each run and each continuous transfer goes."""
