"""A turn's events: their legal order, the queue that merges them, and their fold. No I/O."""
