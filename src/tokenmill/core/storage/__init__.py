"""Where bytes live: folders on a disk or in object storage, the store of cached results, and files of arrays."""
