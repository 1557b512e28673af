"""Chat templates, rendered natively."""
