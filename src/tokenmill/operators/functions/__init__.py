"""Users' own functions: finding their code, running it in other processes, and the step that caches the result."""
