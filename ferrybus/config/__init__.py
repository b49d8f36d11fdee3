"""From YAML files to one checked model. Start at `loading.py`."""
