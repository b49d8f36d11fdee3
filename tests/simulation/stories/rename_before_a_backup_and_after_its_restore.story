Configuration()
rename()
back_up()
restore(resume=False)
rename()
put()
run()
# paused: a.csv (#2) went during a pause

