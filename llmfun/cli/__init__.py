"""The command line: each module parses arguments, calls the product and renders the outcome."""
