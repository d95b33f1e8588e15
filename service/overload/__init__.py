"""Bounds on what all clients together can make one worker hold: memory, connections and requests."""
