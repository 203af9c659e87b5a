"""A whole program as a kernel: its TOML file, its constraints and its fingerprint."""
