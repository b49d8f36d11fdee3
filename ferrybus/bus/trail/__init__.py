"""The audit trail as a log stores it. A record is committed together with its event."""
