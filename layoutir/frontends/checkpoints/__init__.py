"""Converting safetensors checkpoints by the rules of a `.lir` file."""
