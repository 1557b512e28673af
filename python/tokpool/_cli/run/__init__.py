"""`tokpool run`."""
