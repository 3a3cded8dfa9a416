"""Speed and reports, on top of an agent that is complete without them.

Nothing here decides what is wired on br-int, or removed from it.

agent      the class that the script runs: connects the rest to the loop
pacer      when the next iteration starts
repairs    which changes stock would have missed, and who is told
footprint  CPU and memory that libraries would waste
"""
