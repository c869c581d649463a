"""What is said about an OTEL_* variable that cannot be followed."""

import pytest

from onceward.errors import SetupError
from onceward.telemetry import providers
from tests.telemetry.crash import SHOP
from tests.telemetry.receiver import exporting_to


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"OTEL_TRACES_EXPORTER": "otpl"}, "OTEL_TRACES_EXPORTER cannot be 'otpl'. Did you mean 'otlp'?"),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "statsd"}, "OTEL_METRICS_EXPORTER cannot be"),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "prometheus"}, "needs --http"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "needs the package opentelemetry-exporter-otlp-proto-grpc"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL cannot be"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "me:hunter2@127.0.0.1"}, "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"),
        ({"OTEL_EXPORTER_OTLP_HEADERS": "a=b,Bearer hunter2"}, "OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE"),
        ({"OTEL_TRACES_SAMPLER": "ratio"}, "OTEL_TRACES_SAMPLER cannot be 'ratio'"),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "1%"}, "from 0 to 1"),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "10"}, "from 0 to 1"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
    ],
)
def test_a_wrong_value_is_refused(receiver, monkeypatch, caplog, variables, said):
    for name, value in exporting_to(receiver.url, **variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError) as refusal:
        providers.install("shop", serves_http=False)
    assert said in str(refusal.value)
    assert "hunter2" not in str(refusal.value) + caplog.text


@pytest.mark.parametrize(("name", "value"), [("OTEL_LOGS_EXPORTER", "otlp"), ("OTEL_PROPAGATORS", "b3")])
def test_what_does_not_apply_is_only_warned_of(monkeypatch, caplog, name, value):
    monkeypatch.setenv(name, value)
    assert providers.install("shop", serves_http=False) == []
    assert [message.split()[0] for message in caplog.messages] == [name]


async def test_the_worker_says_so_in_one_line(rig, receiver):
    done = await rig.cli("run", SHOP, env=exporting_to(receiver.url, OTEL_TRACES_SAMPLER="sometimes"))
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "OTEL_TRACES_SAMPLER cannot be 'sometimes'" in line
