"""Keep one item's failure away from the others of its batch."""

from __future__ import annotations

from typing import Callable, Sequence, TypeVar

Item = TypeVar("Item")


def isolate(
    items: Sequence[Item],
    action: Callable[[Sequence[Item]], object],
    after_error: Callable[[Exception], None] = lambda error: None,
) -> dict[Item, Exception]:
    """Run `action` on all items at once, and on ever smaller halves where it raises.

    Returns the error of each item that fails by itself. `after_error` sees every
    error first, and raises if it is one that all items would meet.
    """
    if not items:
        return {}
    try:
        action(items)
        return {}
    except Exception as error:
        after_error(error)
        if len(items) == 1:
            return {items[0]: error}
    middle = len(items) // 2
    return {
        **isolate(items[:middle], action, after_error),
        **isolate(items[middle:], action, after_error),
    }
