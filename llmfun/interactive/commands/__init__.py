"""The slash commands that both interactive front ends share."""
