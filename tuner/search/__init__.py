"""The search loop, its samplers, and replays of recorded spaces."""
