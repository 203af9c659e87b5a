"""`warptune.tunable`: any function, tuned by the machinery of the drop-in."""
