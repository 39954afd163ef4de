"""Agents, tools and the loop that runs them. They write to a turn's queue and know no store."""
