"""The `tokpool` command."""
