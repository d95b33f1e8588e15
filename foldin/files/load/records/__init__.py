"""Importing items and users."""
