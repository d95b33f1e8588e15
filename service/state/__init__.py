"""What one worker holds: its snapshot, its database connections and its place among the other workers."""
