"""The HTTP API: routes, keys and admission."""
