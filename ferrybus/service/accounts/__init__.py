"""Who may use the console: users, their sessions, and tokens. All are marks in the log, which hold only hashes."""
