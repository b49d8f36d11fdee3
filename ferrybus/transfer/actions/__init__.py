"""What people do: status, trace, resolve, replay, a dry run and verify."""
