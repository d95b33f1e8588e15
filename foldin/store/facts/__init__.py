"""The facts that users stored: records, interactions, merges and deletions."""
