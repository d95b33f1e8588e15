"""The stored facts in memory: log entries, histories, features and the attribute store."""
