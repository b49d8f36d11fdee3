"""The sections of a configuration: their settings, and their readers."""
