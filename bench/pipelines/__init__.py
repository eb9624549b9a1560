"""The rows that measure pipelines: what travels, what watchers cost, and photographs."""
