"""The forms in which people have Open vSwitch's output. All of it takes linear time."""
