"""S3 as a file system that asks for no rights beyond a run's own prefix.

pyarrow's does the work. Left to itself, it looks up the bucket and marks every parent whenever a folder is created.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import pyarrow.fs

from rllib_evo.redaction import holds_secret, redact
from rllib_evo.settings import ConfigError

_WRITING = {"allow_delayed_open": True, "background_writes": False}
"""A small file takes one request instead of three. Writes in the background can deadlock when Tune copies a folder."""
_CONNECT_S, _STALL_S = 3, 15
"""The client's own 1 and 3 seconds are too few for a busy server or a slow link."""


def open_bucket(uri: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return the file system, and the URI's path in it."""
    found, path = pyarrow.fs.FileSystem.from_uri(uri := _with_endpoint(uri))
    (options,) = found.__reduce__()[1]
    s3 = pyarrow.fs.S3FileSystem(**options | _WRITING | {"connect_timeout": _CONNECT_S, "request_timeout": _STALL_S})
    return pyarrow.fs.PyFileSystem(_Bucket(s3, *_server_in(uri))), path


def server_of(uri: str) -> tuple[str | None, str | None]:
    """Return the endpoint, which is None for AWS, and any region that the URI names."""
    return _server_in(_with_endpoint(uri))


def _server_in(uri: str) -> tuple[str | None, str | None]:
    options = {key: values[-1] for key, values in parse_qs(urlsplit(uri).query).items()}
    if (endpoint := options.get("endpoint_override")) and "://" not in endpoint:
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
    return endpoint, options.get("region")


def _with_endpoint(uri: str) -> str:
    """Write this process's S3 endpoint into the URI: pyarrow reads no profile's, and workers lack the variables."""
    if "endpoint_override=" in uri:
        return uri
    import botocore.config  # slow to import
    import botocore.session

    try:
        unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)  # so that no credentials are sought
        endpoint = botocore.session.Session().create_client("s3", config=unsigned).meta.endpoint_url
    except (botocore.exceptions.BotoCoreError, ValueError) as error:
        raise ConfigError(redact(f"The AWS settings cannot be used for {uri}: {error}")) from None
    if re.fullmatch(r"s3[.\w-]*\.amazonaws\.com(\.cn)?", urlsplit(endpoint).netloc):
        return uri
    refuse_credentials(endpoint)
    return f"{uri}{'&' if '?' in uri else '?'}{urlencode({'endpoint_override': endpoint})}"


def refuse_credentials(uri: str) -> None:
    if "://" in uri and holds_secret(uri):
        raise ConfigError(
            f"{redact(uri)} holds credentials, which would be stored with the results. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
        )


def _passed_on(name: str) -> Callable[..., Any]:
    return lambda bucket, *arguments, **options: getattr(bucket.s3, name)(*arguments, **options)


@dataclass
class _Bucket(pyarrow.fs.FileSystemHandler):
    s3: pyarrow.fs.S3FileSystem
    endpoint: str | None
    region: str | None

    get_file_info = get_file_info_selector = _passed_on("get_file_info")
    normalize_path, open_input_file = _passed_on("normalize_path"), _passed_on("open_input_file")
    copy_file, move, delete_file = _passed_on("copy_file"), _passed_on("move"), _passed_on("delete_file")
    delete_dir_contents = _passed_on("delete_dir_contents")

    def get_type_name(self) -> str:
        return "s3"

    def create_dir(self, path: str, recursive: bool) -> None:
        """A folder is there once it holds a file."""

    def delete_dir(self, path: str) -> None:
        """Key by key, since SeaweedFS lets a batch be deleted only with rights to the whole bucket.

        They go in reverse order. A checkpoint's record and manifest then go first, so that what a kill leaves of it
        does not pass for one.
        """
        import boto3  # slow to import
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, prefix = path.rstrip("/").partition("/")
        try:
            config = Config(connect_timeout=_CONNECT_S, read_timeout=_STALL_S, retries={"total_max_attempts": 3})
            client = boto3.Session().client("s3", self.region, endpoint_url=self.endpoint, config=config)
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{prefix}/")
            for key in sorted((entry["Key"] for page in pages for entry in page.get("Contents", ())), reverse=True):
                client.delete_object(Bucket=bucket, Key=key)
        except (BotoCoreError, ClientError) as error:
            raise OSError(f"Cannot delete {path}: {error}") from error

    def open_input_stream(self, path: str) -> Any:
        return self.s3.open_input_stream(path, compression=None)

    def open_output_stream(self, path: str, metadata: Any) -> Any:
        return self.s3.open_output_stream(path, compression=None, metadata=metadata)

    def open_append_stream(self, path: str, metadata: Any) -> Any:
        raise OSError("An object on S3 cannot grow.")

    def delete_root_dir_contents(self) -> None:
        raise OSError("That would delete every bucket.")
