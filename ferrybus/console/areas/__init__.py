"""One module for each part of the console. Each has two routers: `pages`, and `api` below /api.

A page shows what its API route returns. Pages change nothing: their forms call the API, so it covers all that they do.
A route is open to the members of teams only if it takes a TeamConsole, and no TheConsole.
"""
