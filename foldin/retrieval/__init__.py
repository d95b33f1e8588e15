"""Finding the items that are worth scoring: indexes, shortlists and exhaustive search."""
