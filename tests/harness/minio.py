import os
import re
import subprocess
from contextlib import contextmanager

from hangar._binaries import conda
from hangar._binaries.cache import Cache
from hangar._kube.objects import SECRET, encode_data
from hangar._support import ports

from harness import eventually
from harness.cluster import fetch

KEYS = {"AWS_ACCESS_KEY_ID": b"hangar", "AWS_SECRET_ACCESS_KEY": b"not-a-real-secret"}


def install(prefix):
    conda.install(Cache.from_environment(), "minio-server", prefix)
    return prefix / "bin/minio"


def secret(name, **changes):
    return SECRET.new(f"default/{name}", data=encode_data(KEYS | changes))


def assume_role(bucket):
    """The answer of MinIO's STS, with temporary credentials."""
    signing = ["--aws-sigv4", "aws:amz:us-east-1:sts", "--user", b":".join(KEYS.values())]
    asking = ["--data", "Action=AssumeRole&Version=2011-06-15", f"{bucket['endpoint']}/"]
    return subprocess.check_output(
        ["curl", "-sSf", "--noproxy", "*", *signing, *asking], text=True
    )


def session(bucket):
    found = dict(re.findall(r"<(\w+)>([^<]+)<", assume_role(bucket)))
    return {
        "AWS_ACCESS_KEY_ID": found["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": found["SecretAccessKey"],
        "AWS_SESSION_TOKEN": found["SessionToken"],
    }


@contextmanager
def running(program, directory, host="127.0.0.1"):
    """With the bucket `backups`. Yields its place as a snapshot's destination has it."""
    (directory / "data/backups").mkdir(parents=True)
    port = ports.allocate(())
    user, password = (value.decode() for value in KEYS.values())
    env = os.environ | {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    env |= {"HOME": str(directory), "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program, "server", "--quiet", f"--address={host}:{port}", directory / "data"]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    try:
        eventually(lambda: "AccessDenied" in (fetch(port, host) or ""))
        yield {
            "endpoint": f"http://{host}:{port}",
            "bucket": "backups",
            "forcePathStyle": True,
            "credentialsSecretRef": {"name": "s3"},
        }
    finally:
        process.kill()
        process.wait()
