"""Model endpoints and embedders, remote and embedded."""
