"""Worker processes, the compile pool, and the lock on a device."""
