"""What all kinds of Python stage share: loading the user's code, and talking to pipe."""
