"""The `ketserve` command, and the supervisor behind `serve`."""
