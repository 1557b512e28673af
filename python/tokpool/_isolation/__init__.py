"""What a method keeps to its own thread until it returns."""
