"""Reading a sheet, refusing what would run wrongly, running it on lxml or in `saxon/`, writing the result."""
