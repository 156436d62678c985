"""Back ends. Each schedules the same Plan, and differs in how it moves one tile."""
