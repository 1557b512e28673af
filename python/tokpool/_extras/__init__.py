"""The methods that tokpool adds to a tokenizer."""
