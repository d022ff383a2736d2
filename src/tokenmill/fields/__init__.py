"""What a record's columns mean: text that is tokenized and framed, and values that are converted."""
