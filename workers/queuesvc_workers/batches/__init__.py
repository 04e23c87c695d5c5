"""The built-in side of a translated `DataLoader`."""
