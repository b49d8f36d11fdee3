"""Mail: the one SMTP client, and the endpoints `mail` and `imap`."""
