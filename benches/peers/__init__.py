"""The peers: the programs that a researcher would use for a job without `pipe`.

Run one from the folder `benches`, as in `python -m peers.classic`. Each prints its result as JSON.
The modules `traces`, `features` and `networks` hold what several peers share.
"""
