"""The tag models beside the paper's baselines and common ones, on Last.fm."""
