"""What runs, on which devices, in which shard and on which machine."""
