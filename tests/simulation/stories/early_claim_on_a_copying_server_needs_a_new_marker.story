Configuration(source='copying server', marker='*.done', claim_first=True)
put()
put(name='payroll.csv')
killed_run(at='before rename', nth=2)
