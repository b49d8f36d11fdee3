# The clock is set back, so a file that went before the restore seems to have come after it.
Configuration(after='keep')
put()
set_clock()
back_up()
run()
restore()
