"""Window sums."""
