"""Tools of every kind, and how one call of a tool is run."""
