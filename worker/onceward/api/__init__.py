"""What an app's code is written against: its context, its payloads and its table of handlers."""
