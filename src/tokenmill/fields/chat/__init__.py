"""The field kind `chat`. A conversation is read into `messages`, rendered, divided into `turns`, and encoded."""
