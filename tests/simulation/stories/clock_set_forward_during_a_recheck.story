# The clock is set forward while a producer pauses, so the claim seems old enough to delete.
Configuration(source='server')
begin()
run()
set_clock(hours=1)
run()
