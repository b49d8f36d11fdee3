"""The log in PostgreSQL, for many machines. Only `address` can be imported without psycopg."""
