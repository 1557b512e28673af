"""Which of transformers' and Jinja2's functions tokpool may stand in for: those that were compared with it."""
