"""A fixed model joined with the catalogue as it is now. Every object here is a snapshot that never changes."""
