"""What cells and columns mean: numbers, dates, lists, and the role of each column."""
