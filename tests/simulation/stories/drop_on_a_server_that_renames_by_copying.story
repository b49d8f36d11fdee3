# The whole file is held unread and dropped, and its claim gets a new time.
Configuration(source='copying server')
begin(name='b.csv')
run()
put()
finish()
run()
settle(held='drop')
run()
