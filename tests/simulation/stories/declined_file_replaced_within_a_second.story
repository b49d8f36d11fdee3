# The new file has the size and time of the declined one, and was taken for it.
Configuration(source='server', quiet_for='0', approval='all')
put()
run()
ask_for_approval(answer='decline')
put()
