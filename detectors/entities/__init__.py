"""What is remembered by key: the ids already seen, and the habits of each entity."""
