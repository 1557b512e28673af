"""`tokpool check`."""
