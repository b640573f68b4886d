"""Environment definitions, their options and host patterns, and the catalog of them."""
