Configuration(marker='*.done', claim_first=True)
put()
interrupted_run(at='after stat', by=put())
