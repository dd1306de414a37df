"""The only code that knows Redis keys, RQ queues, job states and stored files."""
