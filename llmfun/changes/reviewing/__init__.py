"""What `diff` shows and calls out, and what changes must pass before they are applied."""
