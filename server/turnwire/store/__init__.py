"""The durable log. It keeps events and private records as bytes, and reads neither."""
