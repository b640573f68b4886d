"""One module for each format, with a `read` that yields a document's parts.

They parse hostile input, so only the converting process imports them.
"""
