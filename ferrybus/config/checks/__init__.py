"""Mistakes that no single setting shows."""
