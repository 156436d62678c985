"""The CPU back end: tiles through registers, blocks through the cache, tasks across threads."""
