"""What agents remember between chat sessions, as one Markdown file per topic."""
