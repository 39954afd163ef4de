"""Model adapters. They know providers and messages, and nothing of sessions or events."""
