"""Replies: a sent file waits for its answer, which another transfer fetches.

A run only records what it has sent and what it has fetched, in its own streams (`record/reply_events.py`). The matcher
reads both in the order of the log, and says how each sent file stands.
"""
