"""Traces, metrics and the watch on the event loop. Each library loads only if it is used."""
