"""The interactive front ends: a Textual app and a line REPL."""
