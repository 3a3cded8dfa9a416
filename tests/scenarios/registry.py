"""The list of scenarios. Each module of this package adds its own with @scenario."""

import dataclasses
import functools
import importlib
import pkgutil
from importlib import metadata
from pathlib import Path
from typing import Callable, Container, Tuple

RELEASE = int(metadata.version("neutron").split(".")[0])
_SCENARIOS = {}


@dataclasses.dataclass(frozen=True)
class Scenario:
    #: A function that takes a WatchedTrial. Its docstring says what happens.
    steps: Callable
    #: Laid over the agent's configuration, where None stands for the default. Each
    #: different one costs a host.
    config: dict = dataclasses.field(default_factory=dict)
    #: Whether it also applies to the iptables_hybrid firewall.
    hybrid: bool = True
    releases: Container[int] = range(1000)
    #: The seconds by which a guest may be dark for longer than with stock: a polling
    #: interval, which either agent may just have missed, and one for a busy machine.
    allowance: float = 2.0
    #: Stock forwards before it has written the filters, and ours is closed until then.
    #: So the seconds for which stock let forbidden pings pass count as dark for it.
    stock_opens_early: bool = False
    #: Fields of Result in which no agent can keep a promise here. In these, ours must
    #: only do no worse than stock.
    inherited: Tuple[str, ...] = ()
    #: More such fields, with the iptables_hybrid firewall.
    inherited_with_hybrid: Tuple[str, ...] = ()
    #: It changes flows or tags behind the agent's back, or has flows refused. So it is
    #: no fault if the agent says that.
    drifts: bool = False
    #: It leaves the host unfit for the next scenario.
    spoils: bool = False
    #: It is one of the few that the functional tests run by default.
    ci: bool = False

    @property
    def name(self):
        return self.steps.__name__

    @property
    def needs_l2population(self):
        """Without that driver, the server does much less for each port."""
        return self.config.get("agent", {}).get("l2_population", False)

    def under(self, firewall):
        more = self.inherited_with_hybrid if firewall == "iptables_hybrid" else ()
        return dataclasses.replace(self, inherited=self.inherited + more)

    def applies(self, firewall):
        return RELEASE in self.releases and (self.hybrid or firewall == "openvswitch")


def scenario(steps=None, **fields):
    """Add a function to the list: @scenario, or @scenario(a field of Scenario=...)."""
    if steps is None:
        return functools.partial(scenario, **fields)
    if steps.__name__ in _SCENARIOS:
        raise ValueError(f"two scenarios are named {steps.__name__}")
    _SCENARIOS[steps.__name__] = Scenario(steps, **fields)
    return steps


def steps_in(module):
    """The functions of one module's scenarios, by name."""
    return {n: s.steps for n, s in _SCENARIOS.items() if s.steps.__module__ == module}


def load():
    """Every scenario by name, module after module."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name != "__main__":
            importlib.import_module(f"{__package__}.{module.name}")
    return dict(sorted(_SCENARIOS.items(), key=lambda item: item[1].steps.__module__))
