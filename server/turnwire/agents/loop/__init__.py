"""The built-in agent: a model, instructions and tools, in a loop."""
