"""Requests to a Ray dashboard, which serves the Jobs API.

Ray's own client sets no time limits, shows no progress, and lets environment variables override its address.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

import requests

from ipusim.cluster.startup.address import LOOPBACK_HOSTS, PATIENCE_SECONDS
from ipusim.cluster.startup.tokens import token_refused, user_token
from ipusim.errors import RunError

# The longest silence. A transfer may take any time as long as bytes flow.
ANSWER_SECONDS = 60
_LONGEST_DOWNLOAD_SECONDS = 3600
_CHUNK_BYTES = 1 << 16
_UNAUTHORISED = (401, 403)

Advance = Callable[[int], None]
"""Is told the number of bytes whenever some more have been transferred."""


class NoDashboardError(RunError):
    """Nothing listens at the address, or something other than a Ray dashboard does."""


class Dashboard:
    """The dashboard at `url`. It is sent the user's token only if it asks for one."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._headers: dict[str, str] = {}
        try:
            answer = self._send("GET", "/api/version", timeout=PATIENCE_SECONDS)
            token = user_token()
            if answer.status_code in _UNAUTHORISED and token and token.isascii() and token.isprintable():
                self._headers["Authorization"] = f"Bearer {token}"
                answer = self._send("GET", "/api/version", timeout=PATIENCE_SECONDS)
            if answer.status_code in _UNAUTHORISED:
                raise token_refused(self.url)
            answer.json()["ray_version"]
        except (OSError, ValueError, LookupError, TypeError):
            raise NoDashboardError(
                f"No Ray dashboard answers at {self.url}. Start a local cluster with `ipusim cluster`, "
                "or give the dashboard of a running one with --address."
            ) from None

    def request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        """Send a request with the options of `requests`. The answer may have any status but a refusal of the token."""
        with self._diagnosed():
            answer = self._send(method, endpoint, timeout=ANSWER_SECONDS, **options)
        if answer.status_code in _UNAUTHORISED:
            raise token_refused(self.url)
        return answer

    def content(self, answer: requests.Response) -> Any:
        """The JSON in an answer, which must be a success."""
        self._check(answer)
        with self._diagnosed():
            return answer.json()

    def upload_package(self, archive: Path, name: str, advance: Advance) -> str:
        """Store a zip archive in the cluster. Return the URI by which a job takes it as its working directory."""
        package = f"_ray_pkg_{name}.zip"
        self._check(self.request("PUT", f"/api/packages/gcs/{package}", data=_Upload(archive, advance)))
        return f"gcs://{package}"

    def download_log(self, node_id: str | None, name: str, target: IO[bytes], advance: Advance) -> bool:
        """Append a file in a node's log directory to `target`. Return False if it is not to be had."""
        query = {"node_id": node_id, "filename": name, "lines": -1, "timeout": _LONGEST_DOWNLOAD_SECONDS}
        with self.request("GET", "/api/v0/logs/file", params=query, stream=True) as answer, self._diagnosed():
            if not answer.ok:
                return False
            for chunk in answer.iter_content(_CHUNK_BYTES):
                target.write(chunk)
                advance(len(chunk))
        return True

    async def tail_job_log(self, job_id: str) -> AsyncIterator[str]:
        import aiohttp

        async with (
            aiohttp.ClientSession(headers=self._headers) as session,
            session.ws_connect(f"{self.url}{job_endpoint(job_id)}/logs/tail") as stream,
        ):
            async for message in stream:
                if message.type == aiohttp.WSMsgType.TEXT:
                    yield message.data

    def _send(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        host = urlsplit(self.url).hostname
        if host in LOOPBACK_HOSTS:
            options["proxies"] = {"no_proxy": host}  # Or a configured proxy would get the request, token and all.
        return requests.request(method, self.url + endpoint, headers=self._headers, **options)

    def _check(self, answer: requests.Response) -> None:
        if not answer.ok:
            raise RunError(f"The Ray dashboard at {self.url} answered {answer.status_code}: {answer.text.strip()}")

    @contextmanager
    def _diagnosed(self) -> Iterator[None]:
        try:
            yield
        except requests.RequestException as error:
            raise RunError(
                f"The connection to the Ray dashboard at {self.url} broke off ({type(error).__name__}). "
                "Check that the cluster and any tunnel to it are still up, and try again."
            ) from None


def job_endpoint(job_id: str) -> str:
    # With an empty id, this would be the list of all jobs.
    return f"/api/jobs/{quote(job_id, safe='') or '-'}"


class _Upload:
    """A file as a request's body. Sent in chunks, it has a time limit for each of them rather than for the whole."""

    def __init__(self, path: Path, advance: Advance) -> None:
        self._path = path
        self._advance = advance

    def __len__(self) -> int:
        return self._path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                self._advance(len(chunk))
