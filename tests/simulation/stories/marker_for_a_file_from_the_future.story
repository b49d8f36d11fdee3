# The file brings along a time that is days ahead of the server's, so every marker seems older.
Configuration(source='server', marker='*.done')
set_clock(hours=216)
put(age=259200)
