"""`ferrybus serve`: which parts run, and reloading them. Start at `serving.py`."""
