"""What `warptune check` has recorded: runs, the history of each case, and its regressions."""
