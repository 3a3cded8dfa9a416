"""Make Nova leak, by breaking its connection to Neutron at the right moment."""

from tests.sandbox.compute import settings
from tests.sandbox.compute.proxy import Exchange, Proxy

CREATE = r"POST /v2.0/ports\b"


class Faults(Proxy):
    """The proxy between Nova and Neutron. Its methods return what was left behind."""

    def __init__(self):
        super().__init__(settings.PORTS["neutron"], settings.NOVA_TO_NEUTRON)

    def leak(self, tenant, fault=Exchange.reset):
        """Every create seems to fail, and commits after the server is deleted."""
        with self.intercept(CREATE, fault) as creates:
            server_id = tenant.request_server()
            tenant.wait_for_status(server_id, "ERROR")
        tenant.destroy(server_id)
        return [create.commit()["port"] for create in creates]

    def leak_by_timeout(self, tenant):
        """A load balancer gives up on the create, which Nova does not retry."""
        (port,) = self.leak(tenant, lambda exchange: exchange.reply(504))
        return port

    def duplicate(self, tenant):
        """The first create is reset and commits late. Nova's retry succeeds."""
        with self.intercept(CREATE, Exchange.reset, times=1) as creates:
            tenant.boot()
        return creates[0].commit()["port"]

    def fail_unbind(self, tenant):
        """A user's own port stays attached to a server that is deleted."""
        port_id = tenant.add_port()["id"]
        server_id = tenant.boot(port_id)
        with self.intercept(f"PUT /v2.0/ports/{port_id}", lambda e: e.reply(504)):
            tenant.destroy(server_id)
        return tenant.show("neutron", "port", port_id)

    def leak_attached(self, tenant, server_id):
        """Nova's own port is bound, but the cleanup sees {"ports": []}, as in 2014."""
        (port,) = tenant.ports(device_id=server_id)
        json = [("Content-Type", "application/json")]
        with self.intercept(
            rf"GET /v2.0/ports\?.*{server_id}",
            lambda exchange: exchange.reply(200, b'{"ports": []}', json),
        ):
            tenant.destroy(server_id)
        return port
