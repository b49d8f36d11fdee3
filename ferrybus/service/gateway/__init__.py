"""Workers in other networks, which call the console's API and are trusted with one run at a time."""
