"""The built-in routines that keep the state folder in shape, and backup and restore."""
