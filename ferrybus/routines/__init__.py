"""Task graphs, schedules and deadlines."""
