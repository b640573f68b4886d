#!/usr/bin/env python3
# /// script
# dependencies = []
# ///
"""Counts the lines of each file. Usage: count.py FILE..."""

import sys
from pathlib import Path

if len(sys.argv) < 2:
    sys.exit("Usage: count.py FILE...")
for name in sys.argv[1:]:
    print(f"{name}: {len(Path(name).read_bytes().splitlines())} lines")
