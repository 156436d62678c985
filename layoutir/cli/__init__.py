"""The `layoutir` command."""
