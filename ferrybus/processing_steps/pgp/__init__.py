"""The OpenPGP steps. GnuPG does the cryptography, in a keyring that lasts for one run."""
