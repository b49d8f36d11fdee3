"""`ferrybus test`: judging what a transfer makes of its samples."""
