"""The release. It is here so that no module need import the package itself, which names `Bus`."""

__version__ = "0.4.0"
