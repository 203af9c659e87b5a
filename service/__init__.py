"""What is known: the store, lookup and the HTTP API."""
