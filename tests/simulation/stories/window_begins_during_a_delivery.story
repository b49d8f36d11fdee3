# One route's window begins while its file is staged, and the receiver takes the file at once.
Configuration(destination='server', temp='no witness', routes='two copies', closed='bank')
close_midway(at='after commit file.staged')
take()
put(name='b.csv')
run()
