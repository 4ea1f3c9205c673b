"""Reports on a model: what went where, what it cost, and what to change."""
