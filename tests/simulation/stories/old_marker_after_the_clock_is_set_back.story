# The clock is set back, so an old marker seems newer than the file that is being written.
Configuration(marker='READY')
put()
begin()
set_clock()
write_more()
run()
