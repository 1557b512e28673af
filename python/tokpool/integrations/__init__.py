"""Entry points for serving stacks. Each imports its stack only when that stack loads it."""
