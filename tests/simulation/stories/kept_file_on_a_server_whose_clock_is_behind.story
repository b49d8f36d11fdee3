# By our clock the file is an hour old, though its producer has only just paused.
Configuration(source='server', after='keep')
set_clock(hours=1)
begin()
run()
