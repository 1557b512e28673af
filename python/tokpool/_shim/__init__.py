"""The generated subclass of a model's own class: its methods' routes, its copies and its encodings."""
