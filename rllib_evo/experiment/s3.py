"""Finding out before a run whether a bucket can be written, and if not, why."""

import os
import uuid
from urllib.parse import parse_qs, urlencode, urlsplit

import boto3
from botocore import exceptions
from botocore.config import Config

from rllib_evo.core.redaction import redact
from rllib_evo.settings import ConfigError

_BAD_CREDENTIALS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidClientTokenId",
}
_QUICK = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})


def with_endpoint(uri: str) -> str:
    """Write this process's endpoint into the URI, since a cluster's workers do not have its variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not (uri.startswith("s3://") and endpoint) or "endpoint_override=" in uri:
        return uri
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode({'endpoint_override': endpoint})}"


def check_writable(uri: str) -> None:
    if "@" in uri.partition("?")[0].removeprefix("s3://") and ":" in uri.removeprefix("s3://").partition("@")[0]:
        raise ConfigError(
            "`storage_path` holds credentials, which would be stored with the results. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
        )
    parts = urlsplit(with_endpoint(uri))
    options = {key: values[-1] for key, values in parse_qs(parts.query).items()}
    endpoint = options.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    probe = {"Bucket": parts.netloc, "Key": f"{parts.path.strip('/')}/.probe-{uuid.uuid4().hex}".lstrip("/")}
    server = f"endpoint {redact(endpoint)}" if endpoint else "AWS endpoint"
    try:
        client = boto3.Session().client("s3", options.get("region"), endpoint_url=endpoint, config=_QUICK)
        client.put_object(**probe, Body=b"")
        client.delete_object(**probe)  # as old checkpoints will be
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
