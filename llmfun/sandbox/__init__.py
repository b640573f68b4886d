"""Sandboxes: what they offer, the backends that host them, and the launcher that opens them."""
