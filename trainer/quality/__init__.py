"""`foldin evaluate` and `foldin tune`."""
