import gzip
import json
import random

import pytest
from prefect.client.schemas.actions import ArtifactCreate

from nightlap.engine.core.bundles import bundle_id, bundle_paths, encode, read_bundle
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.timing import ProcessSamples
from nightlap.tasks.agents import Agent
from nightlap.tasks.suite_parameter import open_suite, pack_suite
from nightlap.tasks.transport import mailbox
from nightlap.tasks.transport.batches import pack
from nightlap.tasks.transport.receiving import collect_bundles
from nightlap.tasks.transport.sending import send_outbox
from support.records import measurement, run


@pytest.fixture
def agent(tmp_path):
    return Agent("Box 1", Home(tmp_path / "agent"))


def stored(home):
    return sorted(map(bundle_id, bundle_paths(home.bundles)))


def waiting(client, kind=mailbox.BATCH):
    return [artifact for artifact in client.read_artifacts(sort="KEY_ASC") if artifact.type == kind]


def posted(agent, *bundles):
    for bundle in bundles:
        agent.post(bundle)
    return sorted(bundle.id for bundle in bundles)


def with_samples(count, seed=0):
    draw = random.Random(seed)
    samples = [draw.random() for _ in range(count)]
    process = ProcessSamples(samples_ms=samples, load_ms=1, first_run_ms=1, cpu_ms=1, peak_memory_mb=1)
    return measurement(processes=[process])


def test_bundles_stay_in_the_outbox_until_the_receipt_comes_back(prefect_api, agent, home):
    ids = posted(agent, run(), measurement(), measurement(status="mismatch"))

    assert send_outbox(prefect_api, agent) == 1
    assert send_outbox(prefect_api, agent) == 0
    assert (len(agent.unconfirmed()), len(waiting(prefect_api))) == (3, 1)

    assert collect_bundles(prefect_api, home).stored == 3
    assert send_outbox(prefect_api, agent) == 0
    assert stored(home) == ids
    assert agent.unconfirmed() == []
    assert prefect_api.read_artifacts(sort="KEY_ASC") == []


@pytest.mark.parametrize("lost", [mailbox.BATCH, mailbox.RECEIPT])
def test_what_the_server_loses_is_sent_again_and_lands_once(prefect_api, agent, home, lost):
    ids = posted(agent, measurement(), measurement())
    send_outbox(prefect_api, agent)
    if lost == mailbox.RECEIPT:
        collect_bundles(prefect_api, home)
    prefect_api.delete_artifact(waiting(prefect_api, lost)[0].id)

    assert send_outbox(prefect_api, agent) == 1
    assert collect_bundles(prefect_api, home).stored == (2 if lost == mailbox.BATCH else 0)
    send_outbox(prefect_api, agent)
    assert (stored(home), agent.unconfirmed()) == (ids, [])


def test_a_receipt_confirms_nothing_for_another_agent(prefect_api, agent, home):
    namesake = Agent("box-1", agent.home)
    bundle = measurement()
    posted(agent, bundle)
    posted(namesake, bundle)
    send_outbox(prefect_api, agent)
    collect_bundles(prefect_api, home)

    send_outbox(prefect_api, namesake)

    assert len(namesake.unconfirmed()) == len(waiting(prefect_api, mailbox.RECEIPT)) == 1


def test_a_bundle_of_megabytes_travels_in_small_parts_and_arrives_exactly(prefect_api, agent, home):
    large = with_samples(250_000)
    posted(agent, measurement(), large)
    send_outbox(prefect_api, agent)
    sizes = [len(artifact.data) for artifact in waiting(prefect_api)]

    collect_bundles(prefect_api, home)

    assert len(sizes) > 3
    assert max(sizes) < 1_000_000
    assert large in map(read_bundle, bundle_paths(home.bundles))


def test_a_batch_with_a_part_missing_waits_for_it(prefect_api, agent, home):
    ids = posted(agent, with_samples(150_000))
    send_outbox(prefect_api, agent)
    prefect_api.delete_artifact(waiting(prefect_api)[1].id)

    assert collect_bundles(prefect_api, home).stored == 0
    send_outbox(prefect_api, agent)
    collect_bundles(prefect_api, home)

    assert (stored(home), waiting(prefect_api)) == (ids, [])


@pytest.mark.slow
def test_more_batches_than_one_page_all_arrive(prefect_api, tmp_path, home):
    agents = [Agent(f"agent{number}", Home(tmp_path / "agents")) for number in range(23)]
    ids = [posted(agent, measurement())[0] for agent in agents]
    for agent in agents:
        send_outbox(prefect_api, agent)

    collect_bundles(prefect_api, home)

    assert stored(home) == sorted(ids)


def test_a_damaged_batch_gets_no_receipt_and_holds_up_no_other(prefect_api, agent, home):
    posted(agent, measurement())
    [[part]] = pack(agent.name, agent.unconfirmed())
    mailbox.post_part(prefect_api, part.model_copy(update={"text": part.text.replace("A", "B")}))
    prefect_api.create_artifact(ArtifactCreate(key="stray", type=mailbox.BATCH, data="not json"))
    other = Agent("other", agent.home)
    others = posted(other, measurement())
    send_outbox(prefect_api, other)

    problems = collect_bundles(prefect_api, home).problems

    assert len(problems) == 2
    assert "checksum" in problems[0]
    assert stored(home) == others
    assert send_outbox(prefect_api, agent) == 1
    assert collect_bundles(prefect_api, home).stored == 1


def test_a_bundle_spoilt_on_the_agent_is_handed_over_once(prefect_api, agent, home):
    ids = posted(agent, measurement(), measurement())
    agent.unconfirmed()[0].write_bytes(b"spoilt")

    send_outbox(prefect_api, agent)
    collect_bundles(prefect_api, home)
    send_outbox(prefect_api, agent)

    assert (stored(home), agent.unconfirmed()) == (ids, [])


def test_an_agent_of_the_first_format_can_read_its_suite_and_its_receipts(
    prefect_api, agent, home, monkeypatch
):
    posted(agent, measurement())
    send_outbox(prefect_api, agent)
    collect_bundles(prefect_api, home)
    packed = pack_suite({"workload": [{"name": "a", "generate": "dense"}]}, home.root / "suite.toml")

    monkeypatch.setattr("nightlap.engine.core.home.FORMAT_VERSION", 1)
    send_outbox(prefect_api, agent)

    assert agent.unconfirmed() == []
    assert [workload.name for workload, _ in open_suite(packed.parameter).pairs()] == ["a"]


def test_a_bundle_from_a_newer_release_waits_for_the_warehouse_to_be_upgraded(prefect_api, agent, home):
    bundle = measurement()
    posted(agent, bundle)
    newer = json.loads(gzip.decompress(encode(bundle))) | {"format_version": 99}
    agent.unconfirmed()[0].write_bytes(gzip.compress(json.dumps(newer).encode()))
    send_outbox(prefect_api, agent)

    [problem] = collect_bundles(prefect_api, home).problems

    assert "Upgrade nightlap" in problem
    assert (stored(home), len(waiting(prefect_api)), waiting(prefect_api, mailbox.RECEIPT)) == ([], 1, [])
