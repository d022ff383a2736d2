"""What every build is made of: steps, parts, and the runners that carry a pipeline out."""
