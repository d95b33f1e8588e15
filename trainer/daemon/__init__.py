"""The trainer process: the lease, builds, online steps and housekeeping."""
