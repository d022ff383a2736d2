"""The rule sets of Gopher, C4 and FineWeb: what they share, and their kernels, which are imported only when run."""
