"""The console: a static page, and the routes that only it needs."""
