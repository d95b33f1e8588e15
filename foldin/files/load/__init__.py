"""Validating a file's rows and writing them to the database."""
