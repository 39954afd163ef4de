"""What each call of the service does, whatever transport it came by."""
