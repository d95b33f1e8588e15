"""The routes, by subject. A handler's docstring appears in OpenAPI, so it is written for the caller."""
