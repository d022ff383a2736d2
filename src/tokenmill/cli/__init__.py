"""The command line: `main` parses it, and the other modules carry its commands out."""
