"""Many files at once: their order, how many are in flight, and their batches and sets."""
