"""The steps `convert` and `split`, and one reader and one writer for each format."""
