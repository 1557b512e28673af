"""`tokpool encode`."""
