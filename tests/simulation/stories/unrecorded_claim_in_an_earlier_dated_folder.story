# A run is killed just after it has claimed a file in yesterday's folder, and before that is on record.
Configuration(source='copying server', dated_source=True, claim_first=True)
begin()
wait_long()
killed_run(at='after rename .claim')
