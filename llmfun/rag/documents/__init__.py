"""Turns PDF, Office, HTML and notebook files into text, in a process of its own."""
