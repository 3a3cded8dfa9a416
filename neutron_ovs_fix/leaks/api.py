"""Requests to one service: errors, retries and paging.

This uses the SDK's session but not its resource classes. They cost more than the
request does, and before openstacksdk 4.4 they drop the If-Match header.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterator
from urllib.parse import parse_qs, urlsplit

from keystoneauth1 import adapter, exceptions

from neutron_ovs_fix.leaks.records import Json
from neutron_ovs_fix.reporting.status import Failure

BUSY = (429, 503)
#: keystoneauth waits 0.5 s before the first retry and doubles that each time.
RETRIES = 6
#: How often one listing may lose its marker without getting any further.
_SETBACKS = 20


class HttpError(Failure):
    def __init__(self, request: str, response: Any) -> None:
        self.status: int = response.status_code
        try:
            # Each service wraps the message in one key of its own choice.
            (error,) = response.json().values()
            reason = error["message"]
        except (ValueError, KeyError, TypeError, AttributeError):
            reason = response.text
        reason = " ".join(str(reason).split())[:300]
        super().__init__(f"{request} failed with HTTP {self.status}: {reason}")


class Service:
    def __init__(self, name: str, request: Callable[..., Any], page_size: int) -> None:
        self._name = name
        self._request = request
        self._page_size = page_size

    @classmethod
    def of(cls, name: str, proxy: Any, page_size: int, **options: str) -> Service:
        """Use one of the SDK's proxies, such as connection.compute."""
        # Not proxy.request: clouds.yaml can give it a cache, which is no proof.
        request = functools.partial(adapter.Adapter.request, proxy, **options)
        return cls(name, request, page_size)

    def get(self, path: str, **query: Any) -> Json:
        response = self.send("GET", path, retries=RETRIES, params=query)
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise Failure(f"{self._name} did not answer GET {path} with JSON.")
        return body

    def find(self, path: str) -> Json | None:
        """Like get(), but None for a 404."""
        try:
            return self.get(path)
        except HttpError as error:
            if error.status != 404:
                raise
            return None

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
        try:
            response = self._request(
                path,
                method,
                raise_exc=False,
                connect_retries=min(retries, 2),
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
        key = path.split("/")[1]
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
            if key not in page:
                raise Failure(f"{self._name} answered GET {path} without {key}.")
            for item in page[key]:
                trail.append(item["id"])
                if item["id"] not in seen:
                    seen.add(item["id"])
                    setbacks = 0
                    yield item
            previous, marker = marker, _next_marker(page.get(f"{key}_links", ()))
            if marker is None:
                return
            if marker == previous:
                raise Failure(f"{self._name} repeats one page of {path}.")


def _next_marker(links: list[Json]) -> str | None:
    # Only the marker: behind a load balancer, the link's host is often wrong.
    for link in links:
        if link["rel"] == "next":
            href: str = link["href"]
            return parse_qs(urlsplit(href).query)["marker"][0]
    return None
