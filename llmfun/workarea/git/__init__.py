"""Gives a workarea a scratch `.git`, and packs the history that goes into it."""
