"""Run, check and status: what the commands and `ferrybus.Bus` both do. Nothing here prints or handles signals."""
