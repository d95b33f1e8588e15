"""Held-out interactions, and what they decide: the epochs, the temperature and the blend."""
