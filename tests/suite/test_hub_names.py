import pytest

from nightlap.api.naming import with_stored_names
from nightlap.engine.suite.names import source_names
from nightlap.engine.suite.sources import suite_from_sources
from support.records import build
from support.warehouse import publish, store_night

KOKORO = "hf://onnx-community/Kokoro/onnx/model_quantized.onnx"
MINILM = "hf://Xenova/MiniLM/onnx/model_quantized.onnx"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (KOKORO, "Kokoro/model_quantized"),
        ("hf://models/owner/t5@refs/pr/3/onnx/decoder_model_merged.onnx", "t5/decoder_model_merged"),
        ("hf://owner/diffusion/unet/model.onnx", "diffusion/unet"),
        ("https://huggingface.co/owner/mini/resolve/main/onnx/model.onnx", "mini"),
        ("hf://owner/my-model/onnx/model.onnx", "my-model"),
        ("hf://rhasspy/piper-voices/en/en_US-john-medium.onnx", "en_US-john-medium"),
        ("/models/model_quantized.onnx", "model_quantized"),
    ],
)
def test_a_name_that_any_hub_model_has_gets_its_repositorys(source, name):
    assert source_names([source]) == [name]


def test_a_stored_series_keeps_its_name_and_no_other_model_joins_it(home):
    mini, mirror = "hf://Xenova/MiniLM/onnx/model.onnx", "hf://mirror/MiniLM/onnx/model.onnx"
    stored = {"model_quantized": MINILM, "MiniLM": mini}
    store_night(
        home, 0, *({"workload": name, "build": build(model_source=at)} for name, at in stored.items())
    )
    publish(home)

    def name(source):
        return with_stored_names(suite_from_sources([source]), home, [source]).workloads[0].name

    assert name(MINILM) == name(MINILM.replace("MiniLM", "MiniLM@v2")) == "model_quantized"
    assert name(KOKORO) == "Kokoro/model_quantized"
    assert (name(mini), name(mirror)) == ("MiniLM", "mirror/MiniLM")
