# The transfer gets a new name and id while its only open record is a file in its archive that may yet grow.
Configuration(source='server', after='archive')
begin()
run()
rename(with_id=False)
