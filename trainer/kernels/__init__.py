"""The training kernels. They see only arrays, and their callers check the bounds."""
