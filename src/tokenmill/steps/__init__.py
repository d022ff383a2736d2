"""The steps of a build, one module a stage: what each is keyed by, what it does, and how a job makes them."""
