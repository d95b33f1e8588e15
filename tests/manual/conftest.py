from tests.serving import serve, served  # noqa: F401
