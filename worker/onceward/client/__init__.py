"""What other programs use: `Client` to send, and `Reader` to look."""
