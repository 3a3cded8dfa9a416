"""A service plugin with which a test makes neutron-server lose its pushes."""

import contextlib
import random
from pathlib import Path

from tests.sandbox.processes import STATE

#: What the server's configuration and environment need for it.
SETTINGS = {"DEFAULT": {"service_plugins": f"qos,trunk,{__name__}.Plugin"}}
ROOT = Path(__file__).parents[2]
_ORDER, _RECORD = STATE / "lose-pushes", STATE / "lost-pushes"


@contextlib.contextmanager
def losing(share, only_fanouts=False):
    """Yields a function that counts the pushes which have been lost."""
    _RECORD.write_text("")
    new = _ORDER.with_suffix(".new")
    new.write_text(f"{share} {int(only_fanouts)}")
    new.rename(_ORDER)
    try:
        yield lambda: len(_RECORD.read_text().splitlines())
    finally:
        _ORDER.unlink()


def _is_lost(target):
    try:
        share, only_fanouts = map(float, _ORDER.read_text().split())
    except FileNotFoundError:
        return False
    return (target.fanout or not only_fanouts) and random.random() < share


class Plugin:
    supported_extension_aliases = ()

    def __init__(self):
        from oslo_messaging.rpc import client

        cast = client._BaseCallContext.cast

        def cast_or_not(context, request, method, **arguments):
            if not _is_lost(context.target):
                return cast(context, request, method, **arguments)
            with _RECORD.open("a") as record:
                return print(method, context.target.topic, file=record)

        client._BaseCallContext.cast = cast_or_not

    def get_plugin_type(self):
        return "lossy"

    def get_plugin_description(self):
        return __doc__

    def get_workers(self):
        return []
