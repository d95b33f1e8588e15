"""From a validated query to its answer. Empty, so that `queries` imports without Numba."""
