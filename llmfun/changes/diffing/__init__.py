"""How two versions of a file differ: by line, as a patch, and as a rename."""
