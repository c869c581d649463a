"""The protocol's decisions. Each is a function of its arguments, and changes none of them."""
