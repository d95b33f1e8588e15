"""What `Model` needs in order to train on SciPy matrices."""
