"""What every other folder builds on: errors, storage, arrays, kernels, and the blocks that a report is made of."""
