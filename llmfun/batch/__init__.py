"""Many unattended tasks at once, on one machine or on a Ray cluster."""
