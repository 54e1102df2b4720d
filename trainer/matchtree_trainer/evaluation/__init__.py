"""`matchtree evaluate`: trains without some test events, and measures on them beside baselines."""
