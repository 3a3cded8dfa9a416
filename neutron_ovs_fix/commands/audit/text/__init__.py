"""The forms in which people have Open vSwitch's output. All of it takes linear time.

lines     bytes as lines, without what terminals, mails and remote shells add
commands  what a command line says about the output below it
wrapping  a flow or a column that was broken over several lines
cells     a column's value, in each --data format
tables    rows, in each --format but `list`
rows      which table a row is of, and whether it is whole
reader    what each line is a part of
listings  `ovs-vsctl show` and `ovs-ofctl show`
"""
