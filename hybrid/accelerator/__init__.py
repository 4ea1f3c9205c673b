"""The emulated device: layer slots, on-chip memory, type conversion and the callback table."""
