"""Chat templates: native rendering, and what is built on it."""
