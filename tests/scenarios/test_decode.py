import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from nightlap.engine.measure.races.baseline_files import read_baseline
from nightlap.engine.measure.races.baselines import revived, series_names, settle_baseline
from nightlap.engine.measure.scenarios.decode.loop import greedy
from nightlap.engine.measure.scenarios.running import scenarios_of, with_parts
from nightlap.engine.models.generators.decoder import Decoder, design
from nightlap.engine.runtimes.probes import shared_probe
from support.command import nightlap
from support.models import dense
from support.probing import ready_build
from support.records import measurement
from support.translator import EMBEDDING, UNEMBEDDING, translator_decoder, translator_encoder

METRICS = {"first_token_ms", "token_ms", "tokens_per_second"}
SMALL = {"layers": 1, "hidden": 16, "heads": 2, "positions": 64, "sequence": 8}


def decoder(path, edit=lambda model: None, **params):
    model = design(Decoder(**SMALL | params), 0).build()
    edit(model)
    onnx.save(model, path)
    return path


def forget_positions(model):
    """As if tracing had frozen the cache's length at 0: right for a prompt, and wrong for every step."""
    lookup = [node for node in model.graph.node if node.op_type == "Gather"][2]
    length = [node for node in model.graph.node if node.op_type == "Gather"][1].output[0]
    model.graph.initializer.extend(numpy_helper.from_array(np.array(n), f"n{n}") for n in (0, 1))
    place = list(model.graph.node).index(lookup)
    model.graph.node.insert(place, helper.make_node("Range", ["n0", length, "n1"], ["frozen"]))
    lookup.input[1] = "frozen"


def loop_tokens(model, prompt, tokens, source=None):
    ready = ready_build(model, scenarios={"decode": True})
    with shared_probe(ready.environment) as probe:
        probe.load(ready.prepared.model.path, ready.target)
        stages = scenarios_of(ready)["decode"].job["stages"]
        return probe.call(greedy, stages=stages, source=source, prompt=prompt, tokens=tokens)


@pytest.mark.parametrize("position_ids", [True, False])
def test_the_loop_chooses_the_tokens_that_numpy_does_with_no_cache(tmp_path, position_ids):
    oracle, tokens = design(Decoder(**SMALL), 0).oracle, np.array([[5, 9, 2], [7, 7, 1]])
    empty = {f"past_key_values.0.{kind}": np.zeros((2, 2, 0, 8)) for kind in ("key", "value")}
    for _ in range(6):
        logits = oracle({"input_ids": tokens, "attention_mask": np.ones_like(tokens), **empty})["logits"]
        tokens = np.hstack([tokens, logits[:, -1:].argmax(-1)])
    model = decoder(tmp_path / "m.onnx", position_ids=position_ids, batch=2)
    ready = ready_build(model, dims={"batch": 2})
    with shared_probe(ready.environment) as probe:
        probe.load(model, ready.target)
        stages = scenarios_of(ready)["decode"].job["stages"]
        found = probe.call(greedy, stages=stages, source=None, prompt=tokens[:, :3].tolist(), tokens=6)
    assert found == tokens[:, 3:].tolist()


def test_a_decoder_is_decoded_unasked_within_its_positions(bench):
    found = bench('generate = "decoder"\nparams = { positions = 40 }')
    assert (found["status"], found["reference"]) == ("ok", "numpy")
    assert set(found["metrics"]) > METRICS | {"median_ms"}


@pytest.mark.parametrize("line", ["decode = false", "dims = { past_sequence = 3, sequence = 1 }"])
def test_it_is_not_where_the_workload_says_so_or_asks_for_one_cached_step(bench, line):
    found = bench(f'generate = "decoder"\n{line}', command="validate")
    assert (found["status"], found["validation"]["scenarios"]) == ("ok", [])


def test_a_cache_that_is_wrong_after_the_prompt_is_a_mismatch(tmp_path, bench):
    decoder(tmp_path / "m.onnx", forget_positions, position_ids=False)
    assert bench('model = "m.onnx"\ndecode = false', command="validate")["status"] == "ok"
    found = bench('model = "m.onnx"\ndecode = { prompt = 4, tokens = 4 }')
    assert (found["status"], found["median_ms"]) == ("mismatch", None)
    assert "logits for token 2" in found["reason"]


@pytest.mark.parametrize("position_ids", ["true", "false"])
def test_a_prompt_past_the_positions_names_them(bench, position_ids):
    params = f"params = {{ positions = 40, position_ids = {position_ids} }}"
    fits, too_long = (
        bench(
            f'generate = "decoder"\n{params}\ndecode = {{ prompt = {prompt}, tokens = 4 }}',
            command="validate",
        )
        for prompt in (37, 38)
    )
    assert (fits["status"], too_long["status"]) == ("ok", "invalid")
    assert "41 positions" in too_long["reason"]
    assert " 40. Lower decode.prompt" in too_long["reason"]


def test_a_model_with_no_cache_is_told_so(tmp_path, bench):
    dense(tmp_path / "m.onnx")
    found = bench('model = "m.onnx"\ndecode = true')
    assert found["status"] == "invalid"
    assert "has no cache" in found["reason"]


def test_a_genai_folder_may_spell_its_own_names(tmp_path, bench):
    names = {"input_ids": "ids", "logits": "scores"}
    for kind in ("key", "value"):
        names |= {f"past_key_values.0.{kind}": f"{kind}_in_0", f"present.0.{kind}": f"{kind}_out_0"}

    def rename(model):
        for value in (*model.graph.input, *model.graph.output):
            value.name = names.get(value.name, value.name)
        for ends in (ends for node in model.graph.node for ends in (node.input, node.output)):
            ends[:] = [names.get(name, name) for name in ends]

    decoder(tmp_path / "model.onnx", rename)
    inputs = {"input_ids": "ids", "past_key_names": "key_in_%d", "past_value_names": "value_in_%d"}
    outputs = {"logits": "scores", "present_key_names": "key_out_%d", "present_value_names": "value_out_%d"}
    config = {"context_length": 20, "decoder": {"inputs": inputs, "outputs": outputs}}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": config}))
    workload = 'model = "."\ndims = { sequence = 4 }\ndecode = { prompt = %d, tokens = 4 }'
    assert bench(workload % 8, command="validate")["validation"]["scenarios"] == ["decode"]
    assert "the model has 20" in bench(workload % 18, command="validate")["reason"]


def test_a_changed_encoder_is_a_new_build_and_the_baseline_keeps_the_old_one(tmp_path, home):
    translator_decoder(tmp_path / "decoder_model.onnx", cached=False)
    step = translator_decoder(tmp_path / "decoder_with_past_model.onnx", cached=True)
    translator_encoder(encoder := tmp_path / "encoder_model.onnx")
    first, original = with_parts(ready_build(step)), encoder.read_bytes()
    stored = measurement(build=first.build)
    settle_baseline(first, stored, home)

    translator_encoder(encoder, 2 * EMBEDDING)
    tonight = with_parts(ready_build(step))
    old = revived(read_baseline(home, next(series_names(tonight, stored))), tonight, home)

    assert (old.build.id, old.build.differences(tonight.build)) == (first.build.id, ["model"])
    stages = scenarios_of(old)["decode"].job["stages"]
    assert Path(stages["encoder"]["model"]).read_bytes() == original
    assert Path(stages["first"]["model"]).is_relative_to(home.root)


def test_an_encoder_decoder_is_run_from_its_three_files(tmp_path, bench):
    translator_decoder(tmp_path / "decoder_model.onnx", cached=False)
    step = translator_decoder(tmp_path / "decoder_with_past_model.onnx", cached=True)
    alone = bench(f'model = "{step.name}"', command="validate")
    assert alone["status"] == "ok"
    assert any("decode was left out. This decoder needs its encoder" in each for each in alone["warnings"])

    translator_encoder(tmp_path / "encoder_model.onnx")
    assert set(bench('model = "."\ndecode = { prompt = 5, tokens = 3 }')["metrics"]) > METRICS
    source, tokens = [3, 4, 20], [0]
    for _ in range(5):
        tokens.append(int((EMBEDDING[tokens].sum(0) * EMBEDDING[source].mean(0) @ UNEMBEDDING).argmax()))
    assert loop_tokens(step, [[0]], 5, source=[source]) == [tokens[1:]]


def test_strict_fails_a_target_that_can_no_longer_decode(suite):
    targets = "".join(
        f'[[target]]\nname = "{name}"\nruntime = "planted"\noptions.step_ms = {ms}\n'
        for name, ms in (("old", 0), ("new", -1))
    )
    found = nightlap("compare", suite(f'generate = "decoder"\n{targets}'), "--budget", 0.1, "--json").json
    assert (found["unraced_scenarios"], found["new"]["status"]) == (["decode"], "ok")
    assert "decode couldn't be raced" in found["doubts"]


@pytest.mark.slow
def test_the_cache_stays_on_a_device(bench, webgpu):
    found = bench('generate = "decoder"\ndecode = { prompt = 4, tokens = 3 }\n[[target]]\ndevice = "webgpu"')
    assert (found["status"], found["reason"]) == ("ok", None)
    assert set(found["metrics"]) > METRICS
