"""Finding out before a run whether a bucket can be used, and if not, why. Claiming a folder in it."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from rllib_evo.checkpoint.buckets import server_of
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.redaction import redact
from rllib_evo.settings import ConfigError

CLAIM = ".claim"
_BAD_CREDENTIALS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidClientTokenId",
}
_QUICK = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})


def check_writable(uri: str) -> None:
    """boto3 goes first, since it fails within seconds and says why. Then pyarrow does what the run will do."""
    probe = f".probe-{uuid.uuid4().hex}"
    with _client_for(uri, probe) as (client, place):
        client.put_object(**place, Body=b"")
        client.delete_object(**place)
    folder = Folder.at(uri) / probe
    operations: dict[str, Callable[[], object]] = {
        "write a file": partial(folder.write, "file", b"probe"),
        "list a folder": folder.file_sizes,
        "read a file": partial(folder.read, "file"),
        "find that a file is absent": partial(folder.has, "absent"),
        "delete a folder": partial(folder.filesystem.delete_dir, folder.path),
    }
    for what, operation in operations.items():
        try:
            operation()
        except OSError as error:
            with suppress(exceptions.ClientError):
                client.delete_object(**place | {"Key": f"{place['Key']}/file"})  # by name, which needs no listing
            raise ConfigError(redact(f"Cannot write results to {uri}. A run must {what}: {error}")) from None


def claim(uri: str) -> bool:
    """Return whether this call was the first to claim the folder. Of several at once, S3 lets one succeed."""
    with _client_for(uri, CLAIM) as (client, place):
        try:
            client.put_object(**place, Body=b"", IfNoneMatch="*")
        except exceptions.ClientError as error:
            if (code := error.response["Error"].get("Code")) in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            if code != "NotImplemented":  # on such a server, the look that came before is all that there is
                raise
    return True


@contextmanager
def _client_for(uri: str, name: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yield a client and the arguments that name an object in the folder. Explain whatever goes wrong."""
    parts, (endpoint, region) = urlsplit(uri), server_of(uri)
    server = f"endpoint {redact(endpoint)}" if endpoint else "AWS endpoint"
    try:
        client = boto3.Session().client("s3", region, endpoint_url=endpoint, config=_QUICK)
        yield client, {"Bucket": parts.netloc, "Key": f"{parts.path.strip('/')}/{name}".lstrip("/")}
    except (exceptions.ConnectionError, exceptions.HTTPClientError, ValueError):
        problem = f"The {server} does not answer. Check AWS_ENDPOINT_URL and the network."
    except exceptions.ParamValidationError:
        problem = f"The bucket name {parts.netloc!r} is not valid."
    except exceptions.BotoCoreError as error:
        problem = (
            f"The credentials are missing ({error}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        if code in ("NoSuchBucket", "InvalidBucketName"):
            problem = f"The bucket {parts.netloc} does not exist. Create it, or correct its name."
        elif code in _BAD_CREDENTIALS:
            problem = f"The credentials were refused ({code}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        elif code in ("AccessDenied", "AllAccessDisabled", "403"):
            problem = f"The credentials do not allow {error.operation_name} there ({code})."
        else:
            problem = f"The {server} does not answer as S3 does ({code})."
    else:
        return
    raise ConfigError(f"Cannot write results to {redact(uri)}. {problem}")
