"""Chat sessions and their append-only histories."""
