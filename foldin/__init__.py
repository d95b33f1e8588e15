"""An online recommendation service built on feature embeddings."""
