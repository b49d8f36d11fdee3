# The clean-up is given up while the delivered file lies under a claim that the log has not recorded.
Configuration()
put()
interrupted_run(at='after commit file.staged', by=disconnect(side='source'))
reconnect()
killed_run(at='after rename .claim')
put()
settle(failed='discard')
