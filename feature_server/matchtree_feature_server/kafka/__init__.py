"""`matchtree consume`: events from Kafka. It needs the `kafka` extra."""
