"""Each file format as a table that is read in chunks."""
