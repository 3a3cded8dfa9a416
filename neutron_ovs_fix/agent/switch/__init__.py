"""Reading and writing Open vSwitch: rows, flows and connections."""
