"""Window sums and weighted stencils."""
