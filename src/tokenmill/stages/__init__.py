"""What each stage does to parts, apart from where it runs. One module a stage, with the steps that it caches."""
