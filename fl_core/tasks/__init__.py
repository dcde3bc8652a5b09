"""What is learned: data, shards, models and optimizers."""
