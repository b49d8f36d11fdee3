"""XSLT 1.0 on lxml: reading a sheet, refusing what would run wrongly, running it, writing the result."""
