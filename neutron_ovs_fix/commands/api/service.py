"""Requests to one service: errors, retries and paging.

This uses the SDK's session but not its resource classes. They cost more than the
request does, and before openstacksdk 4.4 they drop the If-Match header.
"""

from __future__ import annotations

import functools
import json
from typing import Any, Callable, Dict, Iterator, NoReturn
from urllib.parse import parse_qs, quote, urlsplit

from keystoneauth1 import adapter, exceptions

from neutron_ovs_fix.commands.api import regions
from neutron_ovs_fix.commands.output.status import Failure

Json = Dict[str, Any]

BUSY = (429, 503)
#: keystoneauth waits 0.5 s before the first retry and doubles that each time.
RETRIES = 6
#: How often one listing may lose its marker without getting any further.
_SETBACKS = 20


class HttpError(Failure):
    def __init__(self, request: str, response: Any) -> None:
        self.status: int = response.status_code
        is_json = "json" in response.headers.get("Content-Type", "")
        #: Empty if a web server or a proxy answered in place of the service.
        self.json_text: str = response.text if is_json else ""
        try:
            # Each service wraps the message in one key of its own choice.
            (error,) = response.json().values()
            reason = error["message"]
        except (ValueError, KeyError, TypeError, AttributeError):
            reason = response.text
        self.reason = " ".join(str(reason).split())[:300]
        super().__init__(f"{request} failed with HTTP {self.status}: {self.reason}")


def path_of(*segments: str) -> str:
    """Join a path. An ID may be a user's text, and must stay one segment."""
    return "".join("/" + quote(segment, safe="") for segment in segments)


class _Answer(Dict[str, Any]):
    """An object in an answer. A key that it lacks is the fault of the service."""

    __slots__ = ("_source",)

    def __init__(self, source: str, content: Json) -> None:
        super().__init__(content)
        self._source = source

    def __missing__(self, key: str) -> NoReturn:
        raise Failure(f"{self._source} without {key}.")


class Service:
    def __init__(self, name: str, request: Callable[..., Any], page_size: int) -> None:
        self._name = name
        self._request = request
        self._page_size = page_size

    @classmethod
    def of(cls, name: str, proxy: Any, page_size: int, **options: str) -> Service:
        """Use one of the SDK's proxies, such as connection.compute."""
        regions.require_choice(proxy)
        # Not proxy.request: clouds.yaml can give it a cache, which is no proof.
        request = functools.partial(adapter.Adapter.request, proxy, **options)
        return cls(name, request, page_size)

    def get(self, path: str, **query: Any) -> Json:
        response = self.send("GET", path, retries=RETRIES, params=query)
        return self._decode(f"GET {path}", response)

    def write(self, method: str, path: str, body: Json, **options: Any) -> Json:
        """Send a POST or PUT. It is sent again only if the service says it is busy."""
        response = self.send(method, path, retries=RETRIES, json=body, **options)
        return self._decode(f"{method} {path}", response)

    def _decode(self, request: str, response: Any) -> Json:
        answer = functools.partial(_Answer, f"{self._name} answered {request}")
        try:
            body = response.json(object_hook=answer)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise Failure(f"{self._name} did not answer {request} with JSON.")
        return body

    def find(self, path: str) -> Json | None:
        """Like get(), but None for a 404."""
        try:
            return self.get(path)
        except HttpError as error:
            if error.status != 404:
                raise
            return None

    def lacks(self, path: str, item_id: str) -> bool:
        """Whether the service itself says that this very item does not exist.

        A 404 that does not name the item is no proof. Neutron sends one for what its
        policy hides, and a proxy sends one for a wrong path.
        """
        try:
            self.get(path + path_of(item_id))
        except HttpError as error:
            if error.status != 404 or json.dumps(item_id)[1:-1] not in error.json_text:
                raise
            return True
        return False

    def allows(self, path: str, **query: Any) -> bool:
        """Whether these credentials may GET it."""
        try:
            self.get(path, **query)
        except HttpError as error:
            if error.status != 403:
                raise
            return False
        return True

    def send(self, method: str, path: str, retries: int = 0, **options: Any) -> Any:
        request = f"{self._name}: {method} {path}"
        # A write whose connection drops may have committed. Sent again, it would be
        # refused, and so be taken for one that has changed nothing.
        connect_retries = min(retries, 2) if method == "GET" else 0
        try:
            response = self._request(
                path,
                method,
                raise_exc=False,
                connect_retries=connect_retries,
                status_code_retries=retries,
                retriable_status_codes=list(BUSY),
                **options,
            )
        except exceptions.ClientException as error:
            raise Failure(f"{request} failed: {error}") from error
        if response.status_code >= 300:
            raise HttpError(request, response)
        return response

    def listing(self, path: str, **query: Any) -> Iterator[Json]:
        """Yield each item of every page once, or raise. Never a part in silence."""
        key = [segment for segment in path.split("/") if segment != "detail"][-1]
        key = key.replace("-", "_")
        seen: set[str] = set()
        trail: list[str] = []
        marker = None
        setbacks = 0
        while True:
            try:
                page = self.get(path, limit=self._page_size, marker=marker, **query)
            except HttpError as error:
                # The marker was deleted: Nova says 400, Neutron 404. Resume from an
                # earlier item, and step back further each time that one is gone too.
                if not marker or error.status not in (400, 404):
                    raise
                if setbacks == _SETBACKS:
                    raise
                del trail[-(2**setbacks) :]
                marker = trail[-1] if trail else None
                setbacks += 1
                continue
            for item in page[key]:
                trail.append(item["id"])
                if item["id"] not in seen:
                    seen.add(item["id"])
                    setbacks = 0
                    yield item
            previous, marker = marker, _next_marker(page, key)
            if marker is None:
                return
            if marker == previous:
                raise Failure(f"{self._name} repeats one page of {path}.")


def _next_marker(page: Json, key: str) -> str | None:
    links = {link["rel"]: link["href"] for link in page.get(f"{key}_links", ())}
    # Keystone gives its links as one object.
    href: str | None = (links or page.get("links", {})).get("next")
    # Only the marker: behind a load balancer, the link's host is often wrong.
    return parse_qs(urlsplit(href).query)["marker"][0] if href else None
