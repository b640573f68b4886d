"""One module for each command. Each parses its arguments, calls the product and renders the outcome."""
