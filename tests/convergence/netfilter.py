"""iptables and ipset, as far as Neutron's hybrid firewall uses them."""

import functools
import ipaddress
import shlex

from tests.convergence.flowtext import ARP, IPV4, number

_BUILT_IN = {
    "filter": ("INPUT", "FORWARD", "OUTPUT"),
    "raw": ("PREROUTING", "OUTPUT"),
    "nat": ("PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"),
}
_TARGETS = ("ACCEPT", "DROP", "RETURN", "CT", None)
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "ipv6-icmp": 58, "icmpv6": 58}


class Refused(Exception):
    """The program exits with 1."""


class Netfilter:
    def __init__(self):
        #: By program and table, each chain's rules.
        self.tables = {
            (program, table): dict.fromkeys(chains, ())
            for program in ("iptables", "ip6tables")
            for table, chains in _BUILT_IN.items()
        }
        self.sets = {}

    def run(self, words, text):
        program, _, verb = words[0].partition("-")
        if program == "ipset":
            lines = (
                text.splitlines() if words[1] == "restore" else [" ".join(words[1:])]
            )
            for line in lines:
                self._ipset(*(word for word in line.split() if word != "-exist"))
        elif verb == "save":
            return "".join(self._save(program, t) for t in words[2:] or _BUILT_IN)
        else:
            self._restore(program, text)
        return ""

    def _ipset(self, verb, name, *rest):
        if verb == "create":
            self.sets.setdefault(name, frozenset())
        elif name not in self.sets or (verb == "swap" and rest[0] not in self.sets):
            raise Refused("The set with the given name does not exist")
        elif verb == "flush":
            self.sets[name] = frozenset()
        elif verb == "add":
            self.sets[name] |= {rest[0]}
        elif verb == "del":
            self.sets[name] -= {rest[0]}
        elif verb == "swap":
            self.sets[name], self.sets[rest[0]] = self.sets[rest[0]], self.sets[name]
        elif any(f" {name} " in line for line in self.lines()):
            raise Refused("Set cannot be destroyed: it is in use by a kernel component")
        else:
            del self.sets[name]

    def _save(self, program, table):
        chains = self.tables[program, table]
        lines = [
            f"*{table}",
            *(f":{c} {'ACCEPT' if c.isupper() else '-'} [0:0]" for c in chains),
            *(
                f"-A {c} {rule}".rstrip()
                for c, rules in chains.items()
                for rule in rules
            ),
        ]
        return "\n".join([*lines, "COMMIT", ""])

    def _restore(self, program, text):
        """With --noflush. Each table changes at its COMMIT, or not at all."""
        for line in text.splitlines():
            verb, name, place, rule = [*line.split(" ", 3), "", "", ""][:4]
            if line.startswith("*"):
                table = program, line[1:]
                chains = dict(self.tables[table])
            elif line.startswith(":"):
                chains[verb[1:]] = ()
            elif verb == "-X":
                del chains[name]
            elif verb in ("-I", "-D"):
                rules, index = list(chains[name]), int(place) - 1
                rules[index : index + (verb == "-D")] = [rule] * (verb == "-I")
                chains[name] = tuple(rules)
            elif verb == "COMMIT":
                self._check(chains)
                self.tables[table] = chains

    def _check(self, chains):
        for rule in (_read(rule) for rules in chains.values() for rule in rules):
            if rule.get("-j") not in _TARGETS and rule["-j"] not in chains:
                raise Refused(f"Chain {rule['-j']} does not exist")
            name = rule.get("--match-set", "").partition(" ")[0]
            if name and name not in self.sets:
                raise Refused(f"Set {name} doesn't exist")

    def lines(self):
        for (program, table), chains in self.tables.items():
            for chain, rules in chains.items():
                yield f"{program} {table} {chain}"
                yield from (f"{program} {table} {chain} {rule}" for rule in rules)

    def forwards(self, packet, source, target):
        """Does a Linux bridge pass a new connection between these devices?"""
        if packet["dl_type"] == ARP:
            return True
        program = "iptables" if packet["dl_type"] == IPV4 else "ip6tables"
        chains = self.tables[program, "filter"]
        seen = {**packet, "--physdev-in": source, "--physdev-out": target}
        return self._walk(chains, "FORWARD", seen) != "DROP"

    def _walk(self, chains, name, packet):
        for rule in map(_read, chains[name]):
            if all(self._holds(packet, *option) for option in rule.items()):
                target = rule.get("-j")
                if target == "RETURN":
                    break
                if target in chains:
                    target = self._walk(chains, target, packet)
                if target:
                    return target
        return None

    def _holds(self, packet, option, value):
        prefix = "nw" if packet["dl_type"] == IPV4 else "ipv6"
        if option in ("--physdev-in", "--physdev-out"):
            return packet[option] == value
        if option in ("-s", "-d"):
            end = "src" if option == "-s" else "dst"
            return packet[f"{prefix}_{end}"] in _addresses(value)
        if option == "--match-set":
            name, end = value.split()
            address = packet[f"{prefix}_{end}"]
            return any(address in _addresses(member) for member in self.sets[name])
        if option == "-p":
            return packet["nw_proto"] == _PROTOCOLS[value]
        if option in ("--sport", "--dport", "--dports"):
            port = packet["tp_src" if option == "--sport" else "tp_dst"]
            return int(value.split(":")[0]) <= port <= int(value.split(":")[-1])
        if option == "--mac-source":
            return packet["dl_src"] == number(value)
        if option == "--state":
            return "NEW" in value
        if option in ("-j", "-m", "--comment", "--physdev-is-bridged"):
            return True
        raise ValueError(f"The model of iptables does not know {option}.")


@functools.lru_cache(maxsize=None)
def _addresses(text):
    network = ipaddress.ip_network(text, strict=False)
    return range(int(network[0]), int(network[-1]) + 1)


@functools.lru_cache(maxsize=None)
def _read(rule):
    options = {}
    for word in shlex.split(rule):
        if word.startswith(("-", "!")):
            values = options[word] = []
        else:
            values.append(word)
    return {option: " ".join(values) for option, values in options.items()}
