#!/bin/sh
# Prints the number of invoices in a folder's CSV files.
exec awk 'FNR > 1 { n++ } END { print n + 0 }' "$1"/*.csv
