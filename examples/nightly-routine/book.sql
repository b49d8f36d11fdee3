CREATE TABLE IF NOT EXISTS nights (day TEXT PRIMARY KEY, customer TEXT, invoices INTEGER);

-- A second run on one day replaces the row.
REPLACE INTO nights VALUES (:day, :customer, :invoices);
