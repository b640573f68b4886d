"""Installs skills from folders, archives and git repositories, pins them in a lock file, and packs them."""
