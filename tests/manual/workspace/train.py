"""Stands for the reader's own script."""

print("trained")
