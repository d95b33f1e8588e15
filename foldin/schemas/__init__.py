"""Records, queries and answers, with their validation. Nothing here imports Numba."""
