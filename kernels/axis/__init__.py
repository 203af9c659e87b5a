"""Work along one axis of any strided tensor: the parts that scans and reductions share."""
