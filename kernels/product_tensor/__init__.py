"""The stochastic Galerkin multiply and its triple-product tensors."""
