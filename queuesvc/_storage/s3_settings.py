"""Opens a bucket with the user's AWS settings.

obstore reads the environment's variables itself, and finds the role of a pod, container or instance. It does not read
AWS's shared files, so a profile comes from boto3, which is slow to import and is loaded only if there can be one.
"""

import os
from datetime import timedelta
from typing import Any

from queuesvc._base.errors import ConfigError, StorageError

_TIMEOUTS = {"connect_timeout": "5s", "read_timeout": "5s", "timeout": "1h"}
# obstore's own retries save a long listing from starting again. Those of `S3Client` also cover a body that is cut.
_RETRIES = {
    "max_retries": 2,
    "retry_timeout": timedelta(seconds=1),
    "backoff": {"init_backoff": timedelta(milliseconds=20), "max_backoff": timedelta(seconds=1), "base": 2},
}
_SHARED_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
_OVERRIDE_PROFILE_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE", "AWS_WEB_IDENTITY_TOKEN_FILE")
# boto3 renews temporary keys when they have 10 to 15 minutes left, so those that it gives last at least this long.
_KEYS_TTL = timedelta(minutes=10)
_DEFAULT_REGION = "us-east-1"
_INSTALL = "pip install 'queuesvc[s3]'"


class Refused(StorageError):
    """The bucket, the region or the keys are wrong, so trying again at once is no use."""


def open_store(bucket: str) -> Any:
    """A new `S3Store`, from the settings as they are at this moment."""
    try:
        from obstore.store import S3Store
    except ImportError:
        raise ConfigError(f"s3:// needs obstore: {_INSTALL}") from None
    config, provider = _read_profile() if _may_have_profile() else ({}, None)
    address = endpoint_variable() or config.get("endpoint", "")
    if address and not address.startswith(("http://", "https://")):
        raise ConfigError(f"the S3 endpoint {address!r} must begin with http:// or https://")
    options: Any = {key: os.environ.get(f"AWS_{key.upper()}", default) for key, default in _TIMEOUTS.items()}
    options["allow_http"] = address.startswith("http://")
    if proxy := os.environ.get("AWS_PROXY_URL"):  # obstore ignores the variable once it is given any option.
        options["proxy_url"] = proxy
    settings: Any = {"config": config, "client_options": options, "retry_config": _RETRIES}
    try:
        return S3Store(bucket, credential_provider=provider, **settings)
    except Exception as error:
        raise ConfigError(f"cannot use the bucket {bucket!r}: {summary(error)}; check the AWS_ variables") from None


def endpoint_variable() -> str:
    return next(filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), "")


def summary(error: Exception) -> str:
    """A library's message on one line, without obstore's debugging dump."""
    return " ".join(str(error).partition("Debug source")[0].split())[:400].removeprefix("Generic S3 error: ")


def _may_have_profile() -> bool:
    paths = (os.path.expanduser(os.environ.get(variable, default)) for variable, default in _SHARED_FILES.items())
    return bool(os.environ.get("AWS_PROFILE")) or any(map(os.path.isfile, paths))


def _read_profile() -> tuple[dict[str, str], Any]:
    """The region, the endpoint and a credential provider from the profile. The environment's variables win."""
    try:
        from botocore.exceptions import ConfigParseError
        from botocore.session import Session
    except ImportError:
        raise ConfigError(f"AWS profiles need boto3: {_INSTALL}") from None
    name = os.environ.get("AWS_PROFILE") or None
    # Naming the profile here keeps botocore from looking at AWS_DEFAULT_PROFILE, or at an empty AWS_PROFILE.
    session = Session(profile=name or "default")
    try:
        files = session.full_config
    except ConfigParseError as error:
        # Its cause would quote a line, which may hold a secret.
        path = error.kwargs["path"]
        raise ConfigError(f"{path!r} is not a valid AWS settings file (UTF-8 with no byte order mark)") from None
    profile = files["profiles"].get(name or "default", {})
    service = files.get("services", {}).get(profile.get("services"), {}).get("s3") or {}
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or profile.get("region")
    config = {"region": region or _DEFAULT_REGION}
    session.set_config_variable("region", config["region"])  # For STS.
    if (endpoint := (profile | service).get("endpoint_url")) and not endpoint_variable():
        config["endpoint"] = endpoint
    if any(map(os.environ.get, _OVERRIDE_PROFILE_KEYS)):
        return config, None
    provider = _credential_provider(session, name or "default") if profile else None
    if name and not provider:
        raise ConfigError(f"the AWS profile {name!r} has no access key or other credentials; check AWS_PROFILE")
    return config, provider


def _credential_provider(session: Any, name: str) -> Any:
    try:
        from obstore.auth.boto3 import Boto3CredentialProvider

        # Roles of containers and instances are left to obstore, so that they work alike with and without a profile.
        for method in ("container-role", "iam-role"):
            session.get_component("credential_provider").remove(method)
        if session.get_credentials() is None:
            return None
        provider = Boto3CredentialProvider(session, ttl=_KEYS_TTL)
        provider()  # SSO and STS are not asked until now.
    except Exception as error:  # botocore passes on those of its helpers, such as a missing program.
        raise Refused(f"cannot get the credentials of the AWS profile {name!r}: {summary(error)}") from None
    return provider
