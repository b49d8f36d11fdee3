"""HTTP: an API as a destination, and a URL as a source. The object stores use its `wire` too."""
