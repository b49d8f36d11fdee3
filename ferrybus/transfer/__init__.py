"""The delivery protocol. Start at `protocol.py`."""
