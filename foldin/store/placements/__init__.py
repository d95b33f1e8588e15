"""Placements in Postgres: their definitions, what they served, and what that led to."""
