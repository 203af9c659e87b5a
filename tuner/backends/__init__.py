"""What differs by device: finding it, compiling for it, and its occupancy."""
