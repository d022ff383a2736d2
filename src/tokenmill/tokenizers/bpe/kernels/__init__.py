"""The hot loops of byte BPE, compiled by numba. The tests have a plain twin of each."""
