"""The measuring engine: timers, verifying, sampling, the race and significance."""
