"""The source's side: which files are ready, and clearing them away once they have gone."""
