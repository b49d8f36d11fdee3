# The only run of a day finds the share away, so no listing has shown that day's folder.
Configuration(dated_source=True)
wait_long()
disconnect(side='source')
put()
run()
wait_long()
