"""Runs LLM agents and serves each turn as a typed, durable event stream over gRPC."""
