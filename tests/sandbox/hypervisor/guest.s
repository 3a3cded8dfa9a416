# A boot sector for QEMU's "pc" machine, which is quick even under two emulators.
# It does what Nova needs of a guest: it powers off when the button is pressed, and
# ejects a PCI device when it is asked to. It prints dots to show that it runs.

        .set SERIAL, 0x3f8
        .set PM_STATUS, 0x600
        .set PM_ENABLE, 0x602
        .set PM_CONTROL, 0x604
        .set POWER_BUTTON, 0x100
        .set POWER_OFF, 0x2000
        .set PCI_TO_REMOVE, 0xae04
        .set PCI_EJECT, 0xae08
        .set PCI_BUS, 0xae10

        .code16
        mov $PM_ENABLE, %dx
        mov $POWER_BUTTON, %ax
        out %ax, %dx
        mov $PCI_BUS, %dx
        xor %eax, %eax
        out %eax, %dx
        sti

again:  hlt                     # Until the timer, 18 times a second.
        mov $SERIAL, %dx
        mov $'.', %al
        out %al, %dx

        mov $PCI_TO_REMOVE, %dx
        in %dx, %eax
        mov $PCI_EJECT, %dx
        out %eax, %dx

        mov $PM_STATUS, %dx
        in %dx, %ax
        test $POWER_BUTTON, %ax
        jz again
        mov $PM_CONTROL, %dx
        mov $POWER_OFF, %ax
        out %ax, %dx
        jmp again

# Glance refuses a boot sector that lists no partition.
        .org 446
        .byte 0x80, 0, 2, 0, 0x83, 0, 2, 0
        .long 1, 2047

        .org 510
        .word 0xaa55
