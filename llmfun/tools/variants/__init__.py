"""Reads a call that is written for another agent's tools as the call to ours that it plainly means."""
