"""What a run tells people: the summary, and one report drawn as a page and as Prefect artifacts."""
