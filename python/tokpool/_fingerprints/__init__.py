"""Which of others' functions tokpool may replace."""
