"""One request through the `openai` SDK, with its failures in our own terms."""

import asyncio
from urllib.parse import parse_qsl, urlsplit

from agent_env.errors import SetupError
from agent_env.rollouts.credentials import Credentials
from agent_env.rollouts.failures import ApiFailure, failure_of
from agent_env.rollouts.options import Endpoint
from agent_env.rollouts.replies import Json

CONNECT_S = 10.0


class Sdk:
    def __init__(self, endpoint: Endpoint, credentials: Credentials) -> None:
        import openai  # slow to load, and a trainer's process may hold another version or none

        self._timeout_s, url = endpoint.request_timeout_s, urlsplit(endpoint.base_url)
        try:
            self._client = openai.AsyncOpenAI(
                base_url=url._replace(query="", fragment="").geturl(),
                default_query=dict(parse_qsl(url.query)),
                api_key=credentials.api_key,
                default_headers=credentials.headers,
                timeout=openai.Timeout(None, connect=CONNECT_S),
                max_retries=0,
            )
        # Its HTTP library reads these variables now, and has errors of several unrelated kinds for them.
        except Exception as error:
            why = credentials.hide(str(error))
            raise SetupError(
                f"the openai SDK can't start: {why}. Check SSL_CERT_FILE and the proxy variables."
            ) from None

    async def aclose(self) -> None:
        await self._client.close()

    async def post(self, path: str, body: Json) -> bytes:
        import openai

        try:
            # The SDK's timeout is for each read, so a gateway that sends blank lines while it waits never meets it.
            async with asyncio.timeout(self._timeout_s):
                # Not `create`, whose types are OpenAI's alone and which walks the whole history again for every turn.
                return await self._client.post(path, body=body, cast_to=bytes)
        except TimeoutError:
            raise ApiFailure("timeout", f"no reply within {self._timeout_s:g} s") from None
        except openai.APIStatusError as error:
            response = error.response
            failure = failure_of(error.status_code, response.text, response.headers)
            # The SDK follows a redirect, and may drop the body or the key on the way.
            if response.history:
                failure = failure.reworded(f"it redirects to {response.url}, which gives {failure.detail}")
            raise failure from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            # By name, since the SDK's two major versions use different HTTP libraries.
            dropped = type(cause).__name__ in ("ReadError", "WriteError", "RemoteProtocolError", "DecodingError")
            detail = f"{type(cause).__name__}: {cause}".removesuffix(": ")
            raise ApiFailure("outage" if dropped else "unreachable", detail) from None
