"""Plans, and how they are rewritten and run."""
