"""How to find the best: devices, occupancy, isolated runs, timing and search."""
