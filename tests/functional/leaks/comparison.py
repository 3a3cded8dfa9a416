"""Compare what was restored with what there was."""


def lasting(item, *but):
    """An item without what no restore can keep, and with its lists in one order."""
    fleeting = ("id", "revision_number", "created_at", "updated_at", *but)
    return {
        key: sorted(value, key=str) if isinstance(value, list) else value
        for key, value in item.items()
        if key not in fleeting
    }


def restored(admin, run, port):
    return admin.show("neutron", "port", run.rows[port["id"]]["Current ID"])
