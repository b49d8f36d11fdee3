"""What every other part stands on: errors, time, settings, YAML, macros and plug-in lookup."""
