"""Tasks in processes of their own.

    core -> parent -> guard -> worker -> whatever the task starts

The core (`pool`, `handles`) starts one `parent` for each version of the configuration. That loads it once, and
forks a `guard` for each task. The guard forks the `worker`, watches its memory, and kills all below itself when the
worker ends or the core lets go. It runs none of the task's code, so it can do that whatever the task is doing.
"""
