"""Renders an evaluation: for a terminal, as JSON, as JUnit's XML, and as one HTML page."""
