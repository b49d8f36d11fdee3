"""What the log says of a transfer: its events, their fold into state, and the journal that commits them."""
