"""Simulations of placements: their reports, their statistics, rotation, exploration and speed."""
