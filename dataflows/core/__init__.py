"""What all other packages share: errors, events, batches, the feature schema and expressions."""
