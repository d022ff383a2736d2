"""The output folder: publishing releases in it, verifying them, and dropping old ones."""
