"""Reads and writes a whole state in the forms that callers use, a piece at a time."""
