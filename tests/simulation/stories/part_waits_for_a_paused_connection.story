# The part of a file waits in a batch for a paused connection, and its producer writes the rest.
Configuration(source='server', bundle='batch')
begin()
pause_connection()
run()
finish()
run()
settle()
