"""The write path, from a request's body to a commit."""
