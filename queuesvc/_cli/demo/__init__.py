"""`queuesvc demo`: pictures to learn from, a small model, and the trainer that joins them."""
