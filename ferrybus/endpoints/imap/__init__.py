"""The attachments of the mail in one IMAP folder, as a queue."""
