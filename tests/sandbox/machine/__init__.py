"""A virtual machine with Debian's kernel, for tests of the kernel datapath.

It sees this machine's files, read-only, and so has the same programs. The tests, Open
vSwitch and the agent run inside. The control plane runs outside, at full speed.

kernel    fetches the kernel, and builds its initrd
__main__  runs a command inside
outside   how that command starts and controls services outside
"""
