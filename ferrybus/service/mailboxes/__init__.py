"""Mailboxes: partners upload and download over SFTP, and upload over HTTPS. Start at `serving.py`."""
