"""`@warptune.autotune`: Triton's autotuner with our search, checks and store, in the caller's process."""
