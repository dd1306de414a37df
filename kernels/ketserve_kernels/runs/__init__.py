"""Runs whole programs. Runs that have drawn the same outcomes so far share one state."""
