DONE = 0  # or there was nothing to do
FAILED = 1  # or a file is in doubt
MISTAKE = 2  # in the command line or the configuration
