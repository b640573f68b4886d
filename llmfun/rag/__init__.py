"""Text and vector search over documents and evicted dialogue."""
