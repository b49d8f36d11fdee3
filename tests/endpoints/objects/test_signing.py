"""Our signature of an S3 request, beside botocore's."""

from datetime import UTC, datetime

import pytest

from ferrybus.endpoints.objects.requests import Request
from ferrybus.endpoints.objects.settings import AwsKeys
from ferrybus.endpoints.objects.sigv4 import signed_headers
from tests.support.object_stores import Bucket, endpoint_for

REQUESTS = [
    Request(
        "GET", "", {"list-type": "2", "prefix": "in/å b+~/", "continuation-token": "a=&/", "delimiter": "/"}
    ),
    Request("GET", "in/%41+#&=;'\" €~*", headers={"range": "bytes=5-"}),
    Request("POST", "a", {"uploads": ""}, {"content-type": " text/xml;   charset=utf-8"}),
    Request("PUT", "a", {"uploadId": "x.y", "partNumber": "12"}, body=bytearray(b"content")),
    Request("DELETE", "a", {"a-b": "1", "a": "2"}, {"if-match": '"1"'}),
]


@pytest.mark.parametrize("token", [None, "dummy/token=="])
@pytest.mark.parametrize(
    "place", [{"url": None}, {"url": "https://[::1]:9000/s3"}, {"url": "HTTP://Store.example:80"}], ids=str
)
def test_a_request_is_signed_as_botocore_signs_it(place, token):
    endpoint = endpoint_for(Bucket("s3", 1, "box"), region="eu-north-1", **place)
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest

    keys = AwsKeys("acme", "dummy+key/", token)
    for request in REQUESTS:
        url, _ = endpoint.sign(keys, request)
        theirs = AWSRequest(request.method, url, request.all_headers(), request.body)
        S3SigV4Auth(keys, "s3", "eu-north-1").add_auth(theirs)
        now = datetime.strptime(theirs.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        ours = signed_headers(
            keys,
            "eu-north-1",
            now,
            method=request.method,
            url=url,
            headers=request.all_headers(),
            body=request.body,
        )
        assert ours["authorization"] == theirs.headers["authorization"], request
