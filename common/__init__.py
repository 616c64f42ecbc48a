"""What every part shares: errors and settings."""
