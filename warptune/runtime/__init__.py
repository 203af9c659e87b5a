"""A real call: chooses a config, and caches the launch."""
