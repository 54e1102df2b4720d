"""What items say: their words, and the vectors made of them."""
