"""Open-source applications, unchanged, before shards that `riffle init` has described."""
