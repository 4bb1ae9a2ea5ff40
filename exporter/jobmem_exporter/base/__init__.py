"""Words and facts that every part shares. Nothing here reads the machine."""
