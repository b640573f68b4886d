"""The tool registry, and one module for each family of tools."""
