"""Consumer groups: being a member of one, and looking at one from outside."""
