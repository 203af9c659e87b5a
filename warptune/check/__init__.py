"""`warptune check`: times a suite, judges it against its history or a base revision, and records the run."""
