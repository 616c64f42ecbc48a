"""What every part shares: errors, logs, settings and the keys of messages."""
