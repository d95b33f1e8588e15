"""Importing interactions."""
