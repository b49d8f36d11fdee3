"""`ferrybus drill`: proving a transfer's guarantee on its real server. Start at `conducting.py`."""
