"""The steps that pack and unpack: `zip`, `unzip`, `gzip` and `gunzip`."""
