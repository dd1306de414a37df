"""The only code that knows Redis keys, RQ queues and job states."""
