"""A fixed model joined with the catalogue as it is now. Each object here is an unchanging snapshot."""
