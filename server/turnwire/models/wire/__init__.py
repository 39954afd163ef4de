"""HTTP, server-sent events and errors, as all three formats use them."""
