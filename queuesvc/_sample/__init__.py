"""What a sample is made of, as it travels from a worker to the trainer."""
