"""The destination's side: publishing by rename, in place or as a message."""
