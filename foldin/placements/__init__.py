"""Placements: named rankings with pins, a fallback, rotation, exploration and experiments."""
