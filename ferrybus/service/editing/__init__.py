"""Changing the configuration's YAML files on someone's behalf. Start at `editor.py`."""
