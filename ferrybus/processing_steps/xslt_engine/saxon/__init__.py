"""XSLT 2.0 and 3.0. Saxon holds the GIL, cannot be interrupted and hangs after a fork, so it has its own process."""
