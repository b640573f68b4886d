"""Tests and evaluates skills: runs their cases, grades the runs, and reports the results."""
