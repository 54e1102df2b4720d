"""Takes events and items, and archives them. Never imports torch."""
