"""What botocore is given to sign."""

from urllib.parse import urlsplit

import pytest

from ferrybus.endpoints.objects.requests import Request
from ferrybus.endpoints.objects.settings import AwsKeys
from tests.support.object_stores import Bucket, endpoint_for


@pytest.mark.parametrize("url", [None, "https://[::1]:9000/s3", "https://store.example:0443"])
def test_the_host_that_is_sent_is_the_one_that_is_signed(url):
    endpoint = endpoint_for(Bucket("s3", 1, "box"), region="eu-north-1", url=url)
    target, headers = endpoint.sign(AwsKeys("acme", "dummy+key/", "dummy/token=="), Request("GET", "å b+"))
    assert headers["host"] == urlsplit(target).netloc
    assert (
        "SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-security-token," in headers["authorization"]
    )
