"""From a validated query to a page of results."""
