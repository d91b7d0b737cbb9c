"""Search queries, and the stage that obfuscates them."""
