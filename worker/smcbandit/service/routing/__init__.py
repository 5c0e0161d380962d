"""The router, which turns any topics into a pair that the workers can shard."""
