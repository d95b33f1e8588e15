"""What a placement earned, and whether an experiment has a winner."""
