"""Agent Skills: finding, reading and validating them."""
