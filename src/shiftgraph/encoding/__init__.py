"""Images to embeddings: the encoder, its runtimes and back ends, and the embedding cache."""
