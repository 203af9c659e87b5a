"""What can be run: the registry, and a folder for each family of kernels."""
