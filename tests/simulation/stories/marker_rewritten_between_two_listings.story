# A shared marker that is rewritten during a run releases nothing in it, so its files are not found on that day.
Configuration(group='source', marker='READY', not_after='15:30')
put(name='b.csv', member=1)
put()
interrupted_run(nth=3, by=put(member=1))
set_clock(hours=216)
