"""Workers in other networks, which call the console's API and are trusted only with the runs that they are given.

    node (assigning, cutting) -> marks (board) <- any node's API (admission, desk, confining) <- gateway (agent)

The node offers an assignment to one gateway. Once that says that it holds it, the node records the beginning, and
seals the order with its secrets to that gateway's key. No mark has two writers while both live, so nothing races.
"""
