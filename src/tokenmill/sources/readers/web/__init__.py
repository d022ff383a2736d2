"""Web pages, in crawls and in files of their own."""
