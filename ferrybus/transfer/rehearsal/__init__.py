"""Running a transfer on sample files, with stand-ins for all that lies outside the engine."""
