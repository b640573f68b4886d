"""Works out head: merges edits, and lays the unapplied work over the project as it is now."""
