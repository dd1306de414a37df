"""The OpenQASM reader."""
