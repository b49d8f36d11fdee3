# The claim gives an old file a new time.
Configuration(source='copying server', claim_first=True, not_after='2d')
put(age=259200)
run()
