"""What foldin needs of the host: child processes, file locks and logs."""
