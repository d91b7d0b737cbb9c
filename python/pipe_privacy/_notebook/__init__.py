"""Runs the program from Python, and opens what it has stored.

Every stage imports this package, so pandas and pyarrow are imported only where they are used.
"""
