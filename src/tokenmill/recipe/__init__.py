"""A recipe says what to build. Where and how fast are runtime settings, and are no part of it."""
