"""fastText classifiers, run by our own kernels."""
