"""How the console knows that it shows `ferrybus demo --serve`."""

# The mark names a `user`. Only then may a link log someone in: anywhere else, a stranger's link could put its
# reader into the stranger's account.
MARK = "console/demo"
