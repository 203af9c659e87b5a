"""Jobs. DBOS queues each task once, gives it to one worker of its device model, restarts its process, and
recovers it from a lost worker, up to a limit. What remains ours is what DBOS lacks:

- The tables of jobs and tasks, and so merging and cancelling jobs. Backups and copies hold no DBOS tables,
  and a server must take jobs without DBOS, which needs SQLite 3.35. Workers enqueue from the tables.
- Leases. DBOS recovers a worker's workflows when told to, but does not notice that the worker is gone.
- Attempt numbers. DBOS refuses a replaced worker's checkpoints, but not its writes to our tables.
- Processes. DBOS can cancel or time out only a coroutine, and a hung kernel must be killed.
"""
