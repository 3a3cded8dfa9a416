import json

import pytest
import requests

from neutron_ovs_fix.commands.api.service import HttpError, Service
from neutron_ovs_fix.commands.leaked_ports.neutron import Neutron
from neutron_ovs_fix.commands.leaked_ports.nova import Nova
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.leaked_ports.recorded import ANSWERS, port


def answer(status, body):
    response = requests.Response()
    response.status_code = status
    is_text = isinstance(body, str)
    response.headers["Content-Type"] = "text/html" if is_text else "application/json"
    response._content = (body if is_text else json.dumps(body)).encode()
    return response


class Pages:
    """Pages as Neutron does, with a limit of its own and a 404 for a lost marker."""

    def __init__(self, count, limit, before_request=lambda pages, marker: None):
        self.ids = [f"{number:04}" for number in range(count)]
        self.limit = limit
        self.before_request = before_request
        self.requests = 0

    def request(self, path, method, params, **_):
        self.requests += 1
        assert self.requests < 500
        marker = params["marker"]
        self.before_request(self, marker)
        if marker and marker not in self.ids:
            return answer(404, {"NeutronError": {"message": "Port not found"}})
        start = self.ids.index(marker) + 1 if marker else 0
        ids = self.ids[start : start + self.limit]
        links = [{"rel": "previous", "href": "http://internal/?marker=x"}]
        if len(ids) == self.limit:
            links.append({"rel": "next", "href": f"http://internal/?marker={ids[-1]}"})
        return answer(200, {"ports": [{"id": i} for i in ids], "ports_links": links})


class Always:
    def __init__(self, status, body):
        self.request = lambda *_, **__: answer(status, body)


def service(proxy):
    return Service("Neutron", proxy.request, page_size=1000)


def listed(proxy):
    return [item["id"] for item in service(proxy).listing("/ports")]


@pytest.mark.parametrize("count", [0, 9, 10, 11, 30])
def test_a_short_page_is_not_the_last(count):
    pages = Pages(count, limit=10)
    assert listed(pages) == pages.ids
    assert pages.requests == count // 10 + 1


@pytest.mark.parametrize("vanishing", [1, 2, 100, 200])
def test_the_marker_vanishes_with_those_before_it(vanishing):
    def delete(pages, marker):
        if marker == "0199" and marker in pages.ids:
            del pages.ids[200 - vanishing : 200]

    pages = Pages(350, 100, delete)
    everything = list(pages.ids)
    assert listed(pages) == everything
    assert pages.requests < 15


def test_a_marker_that_never_works_is_an_error():
    class Broken(Pages):
        def request(self, path, method, params, **options):
            good = super().request(path, method, params, **options)
            return answer(400, "no") if params["marker"] else good

    with pytest.raises(HttpError, match="HTTP 400"):
        listed(Broken(30, 10))


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (404, {"NeutronError": {"message": "No\nsuch"}}, "HTTP 404: No such$"),
        (502, "<h1>Bad Gateway</h1>", "HTTP 502: <h1>Bad Gateway"),
        (200, "<h1>Log in</h1>", "did not answer GET /ports with JSON"),
        (200, {"versions": []}, "without ports"),
        (200, {"ports": [{"name": "a"}]}, "Neutron answered GET /ports without id"),
        (
            200,
            {"ports": [], "ports_links": [{"rel": "next", "href": "?marker=a"}]},
            "repeats one page",
        ),
    ],
)
def test_a_bad_answer_is_never_an_empty_list(status, body, message):
    with pytest.raises(Failure, match=message):
        listed(Always(status, body))


def test_only_a_404_means_not_found():
    assert service(Always(404, {})).find("/ports/x") is None
    with pytest.raises(HttpError):
        service(Always(403, {})).find("/ports/x")


def test_only_a_404_that_names_the_item_is_proof():
    def lacks(status, body):
        return service(Always(status, body)).lacks("/routers", "r1")

    assert lacks(404, {"NeutronError": {"message": "Router r1 could not be found"}})
    assert not lacks(200, {"router": {}})
    for status, body in (
        (404, {"NeutronError": {"message": "The resource could not be found."}}),
        (404, "<p>The requested URL /routers/r1 was not found.</p>"),
        (403, {"error": {"message": "You may not see r1"}}),
    ):
        with pytest.raises(HttpError):
            lacks(status, body)


@pytest.mark.parametrize("client", [Nova, Neutron])
def test_an_empty_answer_does_not_mean_gone(client):
    with pytest.raises(Failure, match="without"):
        client(service(Always(200, {})), True).show("x")


def test_another_servers_record_is_no_proof():
    nova = Nova(service(Always(200, {"servers": [ANSWERS["deleted server"]]})), True)
    with pytest.raises(Failure, match="ignores the uuid filter"):
        list(nova.records({ANSWERS["active server"]["id"]: None}))


def test_an_admin_whom_neutron_takes_for_a_member():
    shortened = Always(200, {"ports": [ANSWERS["leaked port, to a member"]]})
    with pytest.raises(Failure, match="would miss ports"):
        Neutron(service(shortened), True).require_admin()


def test_a_port_forwarding_that_names_only_an_address():
    """Older releases show no more of a rule in the listing of floating IPs."""
    rule = {"id": "r", "internal_ip_address": str(port().addresses[0])}
    answers = {
        "extensions": [{"alias": "router"}],
        "floatingips": [{"id": "f", "port_id": None, "port_forwardings": [rule]}],
        "port_forwardings": [{**rule, "internal_port_id": port().id}],
    }
    attachments = Neutron(service(Always(200, answers)), True).attachments()
    assert attachments.of(port()) == ("a port forwarding",)
    assert attachments.of(port(id="of another network")) == ()
