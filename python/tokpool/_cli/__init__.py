"""`tokpool check`: is tokpool exact for this model, and what does it gain?"""
