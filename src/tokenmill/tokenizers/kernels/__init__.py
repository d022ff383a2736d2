"""What the kernels of BPE and unigram share: cutting text, looking up pairs and spellings, and a cache of ids."""
