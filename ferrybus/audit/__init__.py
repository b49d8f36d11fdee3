"""Using the audit trail: checking it, checkpoints, receipts and reports. `bus/trail/` writes it."""
