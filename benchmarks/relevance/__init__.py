"""The quality of the service's rankings at its default settings, beside the best of several tuned peers."""
