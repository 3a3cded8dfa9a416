"""audit --fix: remove what two looks agree to be left over.

caution  which leftovers must stay, for lack of proof or for a guest's sake (pure)
flows    the flows to remove, as the switch has them just now
rows     the OVSDB rows to remove, with the conditions for it and the way back (pure)
backup   saves them, before anything is removed
fixer    connects them
"""
