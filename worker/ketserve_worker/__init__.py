"""The long-lived process that owns a device and runs jobs on it."""
