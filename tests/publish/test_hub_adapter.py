"""This fails when the Hub's client moves what the adapter relies on."""

from huggingface_hub import get_session

from e2am.publish import hub_adapter


def test_requests_get_a_time_out_inside_the_block_alone():
    def read_timeout():
        client = get_session()
        request = client.build_request("GET", "http://127.0.0.1/")
        for hook in client.event_hooks["request"]:
            hook(request)
        return request.extensions["timeout"]["read"]

    usual = read_timeout()
    with hub_adapter.with_timeouts():
        assert read_timeout() == hub_adapter.TIMEOUT_SEC
    assert read_timeout() == usual != hub_adapter.TIMEOUT_SEC
