"""The kinds of finding other than Nova's leaks. All are for the operator to review.

Invariants:
- A listing only clears ports. The proof is the service's own word on the one item.
- Each kind is safe by itself: whatever it proves, a port that something may still be
  using has Consent.NEVER.
- A missing service or right raises Failure, and the kind is then "could not tell".
"""
