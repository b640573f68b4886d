"""Chat models behind an HTTP endpoint."""
