"""The durable log on SQLite. It keeps events and private records as bytes, and reads neither."""
