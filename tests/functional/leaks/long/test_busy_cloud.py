"""Scans while servers come and go."""

from concurrent.futures import ThreadPoolExecutor

EVERYTHING = ("--delete", "--include-compute-ports")


def test_in_a_loop_while_servers_boot_and_die(admin, faults, command):
    owner = admin.add_tenant()
    own_port = owner.add_port()["id"]
    leaks = set()

    def churn():
        for _ in range(2):
            servers = [owner.request_server(), owner.request_server(own_port)]
            for server_id in servers:
                owner.wait_for_status(server_id, "ACTIVE")
                assert len(owner.ports(device_id=server_id)) == 1
            for server_id in servers:
                owner.destroy(server_id)
            leaks.add(faults.leak_by_timeout(owner)["id"])

    runs = []
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        while not churning.done() and len(runs) < 200:
            user = (admin, owner)[len(runs) % 2]
            runs.append(command(user, "--project", owner.name, *EVERYTHING))
        churning.result()
    runs.append(command(owner, *EVERYTHING))

    assert len(runs) > 2
    assert [run.err for run in runs if run.code] == []
    assert {write.path.split("/")[-1] for write in command.writes} == leaks
    assert [port["id"] for port in owner.ports(project_id=owner.project_id)] == [
        own_port
    ]


def test_novas_marker_vanishes(cloud, admin, command):
    owner = admin.add_tenant()
    servers = [owner.request_server() for _ in range(2)]
    for server_id in servers:
        owner.wait_for_status(server_id, "ACTIVE")
    answers = []

    def delete_marker(exchange):
        owner.destroy(exchange.marker)
        cloud.archive(exchange.marker)
        answers.append(exchange.forward())
        exchange.reply(*answers[0])

    with command.nova.intercept(r"GET /v2.1/servers\?.*marker", delete_marker, 1):
        run = command(owner, "--page-size", "1")
    assert answers[0][0] == 400
    assert (run.code, run.rows) == (0, {})
