# A file has waited for its marker for over a week when its server shows a bare mount point.
Configuration(source='server', dated_source=True, marker='READY')
put(announce=False)
wait_long(hours=192)
run()
unmount_on_server()
run()
