# A file that is replaced between a run's two listings is not found on that day, so it is not late on another.
Configuration(group='source', not_after='15:30')
put(member=1)
put()
interrupted_run(nth=3, by=put(member=1))
set_clock(hours=216)
