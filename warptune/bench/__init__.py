"""The benchmark: each built-in beside a device copy and its peers, in one run."""
