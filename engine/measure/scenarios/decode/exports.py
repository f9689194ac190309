"""Recognising a decoder as optimum or onnxruntime-genai exports it, with the files beside it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import NotMeasured
from ....models.graph import fed_inputs, named_constants, outline
from ....models.inputs.signature import Input
from ....models.obtain import obtain
from ....models.prepared import ModelFile, Prepared, ReadyBuild
from ....models.sources.fetch import fetch
from ....suite.folders import model_in
from ....validation.tolerances import OutputTolerance, output_tolerances
from ....validation.traits import output_traits
from .loop import Feed, Role, Stage

_DECODER_ROLES: dict[str, Role] = {
    "input_ids": "tokens",
    "decoder_input_ids": "tokens",
    "attention_mask": "mask",
    "decoder_attention_mask": "mask",
    "position_ids": "positions",
    "token_type_ids": "token_types",
    "cache_position": "cache_position",
    "use_cache_branch": "cache_branch",
    "num_logits_to_keep": "logits_to_keep",
    "encoder_hidden_states": "encoded",
    "encoder_attention_mask": "source_mask",
}
_ENCODER_ROLES: dict[str, Role] = {
    "input_ids": "source",
    "attention_mask": "source_mask",
    "input_features": "features",
    "audio_features": "features",
    "pixel_values": "features",
}
_OPTIMUM_NAME = r"decoder(_with_past)?_model(_merged)?"
_CROSS = "encoder|cross"
_POSITION_TABLE = r"\bwpe\b|embed_positions|position_embed"
_EXPORT_AGAIN = "Export it with one, as  optimum-cli export onnx --task text-generation-with-past  does"


@dataclass(frozen=True)
class Export:
    stages: dict[str, Stage]
    tokens_input: str
    vocabulary: int | None
    positions: int | None
    start_token: int
    parts: dict[str, ModelFile]
    """The other stages' models."""

    @property
    def encoder(self) -> Stage | None:
        return self.stages.get("encoder")

    @property
    def reads_text(self) -> bool:
        """Whether the prompt goes to an encoder, as T5's does."""
        return self.encoder is not None and any(f["role"] == "source" for f in self.encoder["feeds"].values())


def times_a_prompt(prepared: Prepared) -> bool:
    """Whether this is a decoder with a cache, and the workload doesn't ask for one particular cached step."""
    if prepared.workload.chunk_rows or not any(each.type.startswith("int") for each in prepared.inputs):
        return False
    with suppress(NotMeasured):
        names = _Names(_Folder(prepared).genai())
        pasts = [each.shape for each in prepared.inputs if names.is_past(each.name, own=True) and each.shape]
        has_tokens = any(names.role(each.name) == "tokens" for each in prepared.inputs)
        has_logits = any(output.name == names.logits for output in outline(prepared.model).graph.output)
        chose_a_past = prepared.workload.dims and any(all(shape) for shape in pasts)
        return bool(pasts) and has_tokens and has_logits and not chose_a_past
    return False


def logits_tolerance(ready: ReadyBuild) -> OutputTolerance:
    prepared = ready.prepared
    tolerances = output_tolerances(prepared, ready.target, output_traits(outline(prepared.model)))
    return tolerances.get(_Names(_Folder(prepared).genai()).logits, OutputTolerance())


def recognise(prepared: Prepared) -> Export:
    """Raises `invalid`, with what is missing, for a model that can't decode."""
    folder = _Folder(prepared)
    genai = folder.genai()
    names, inputs = _Names(genai), _inputs(prepared.model)
    config = {**folder.json("config.json"), **genai, **genai.get("decoder", {})}
    pasts = [spec.name for spec in inputs if names.is_past(spec.name)]
    own = [name for name in pasts if names.is_past(name, own=True)]
    tokens = next((spec.name for spec in inputs if names.role(spec.name) == "tokens"), None)
    if not own:
        fix = _EXPORT_AGAIN
        if re.match(r"(en|de)coder_model", folder.name):
            fix = "Name decoder_model_merged.onnx or decoder_with_past_model.onnx in its place"
        raise NotMeasured("invalid", f"The model has no cache: no input is called past_key_values. {fix}.")
    if tokens is None:
        raise NotMeasured("invalid", 'The model has no input "input_ids", so no token can be fed back.')
    batch = next(each.shape[0] for each in prepared.inputs if each.name == tokens and each.shape)
    maker = _Stages(names, config, batch, prepared.dims)
    step = maker.decoder(prepared.model, None, own)
    # An export that isn't merged takes the prompt in a model of its own.
    starter = folder.model("decoder_model") if prepared.model.parts or "with_past" in folder.name else None
    first = maker.decoder(starter or prepared.model, starter.path if starter else None, own)
    stages = {"first": first, "step": step}
    if len(own) < len(pasts) or any(feed["role"] == "encoded" for feed in first["feeds"].values()):
        encoder = folder.model("encoder_model", genai.get("encoder", {}).get("filename"))
        if encoder is None:
            raise NotMeasured("invalid", "This decoder needs its encoder. Put encoder_model.onnx beside it.")
        stages["encoder"] = maker.encoder(encoder, first)
        crossed = [name for name in pasts if name not in (*own, *stages["encoder"]["carried"])]
        # What attends to the encoder never changes, so only the first pass computes it.
        first["carried"] |= names.carried(crossed, starter or prepared.model)
    return Export(
        stages=stages,
        tokens_input=tokens,
        vocabulary=_vocabulary(prepared.model, names.logits) or config.get("vocab_size"),
        positions=_positions(prepared.model, config, "encoder" in stages),
        start_token=config.get("decoder_start_token_id") or 0,
        parts=folder.parts,
    )


class _Folder:
    """Where the workload's model came from. A baseline's copy has its own parts, and borrows the settings."""

    def __init__(self, prepared: Prepared) -> None:
        self._workload, address = prepared.workload, prepared.workload.model or ""
        if "://" not in address and address and Path(address).is_dir():
            address = str(model_in(Path(address)))
        elif not address.lower().endswith(".onnx"):
            address = str(prepared.model.path)
        self._address, _, self.name = address.rpartition("/")
        self._known = prepared.model.parts
        self.parts: dict[str, ModelFile] = {}
        """The models that were asked for, and found."""

    def model(self, stem: str, name: str | None = None) -> ModelFile | None:
        """By default with this model's own ending, as in `encoder_model_quantized.onnx`."""
        if found := self._known.get(stem) if self._known else self._beside(stem, name):
            self.parts[stem] = found
        return found

    def _beside(self, stem: str, name: str | None) -> ModelFile | None:
        alike = re.sub(_OPTIMUM_NAME, stem, self.name)
        for each in dict.fromkeys([name] if name else [alike, f"{stem}.onnx"]):
            address = f"{self._address}/{each}"
            if each != self.name and "://" in address:
                with suppress(NotMeasured):
                    return obtain(self._workload.model_copy(update={"model": address, "sha256": None}))
            elif each != self.name and Path(address).exists():
                return obtain(self._workload.model_copy(update={"model": address, "sha256": None}))
        return None

    def genai(self) -> dict[str, Any]:
        return {} if "://" in self._address else dict(self.json("genai_config.json").get("model", {}))

    def json(self, name: str) -> dict[str, Any]:
        # On the hub the models are in onnx/, and their settings above it.
        for folder in dict.fromkeys((self._address, self._address.removesuffix("/onnx"))):
            path = Path(folder, name)
            if folder.startswith("hf://"):
                with suppress(NotMeasured):
                    path = fetch(f"{folder}/{name}", None, None).path
            if path.is_file():
                try:
                    return dict(json.loads(path.read_bytes()))
                except (ValueError, TypeError) as error:
                    raise NotMeasured("invalid", f"{folder}/{name} isn't a JSON object: {error}.") from error
        return {}


class _Names:
    """What the inputs and outputs are called. `genai_config.json` may spell any of them in its own way."""

    def __init__(self, genai: Mapping[str, Any]) -> None:
        inputs, outputs = (genai.get("decoder", {}).get(side, {}) for side in ("inputs", "outputs"))
        outputs = {**genai.get("encoder", {}).get("outputs", {}), **outputs}
        self.logits: str = outputs.get("logits", "logits")
        self._usual = {name: key for key, name in inputs.items()}
        self._presents = {
            re.escape(name).replace("%d", r"(\d+)"): outputs[present].replace("%d", r"\1")
            for key, name in inputs.items()
            if "past" in key and (present := key.replace("past", "present")) in outputs
        }

    def role(self, name: str) -> Role | None:
        return "past" if self.is_past(name) else _DECODER_ROLES.get(self._usual.get(name, name))

    def is_past(self, name: str, own: bool = False) -> bool:
        """With `own`, only of the decoder's own tokens."""
        known = any(re.fullmatch(pattern, name) for pattern in self._presents)
        return (known or bool(re.match(r"past.*\d", name))) and not (own and re.search(_CROSS, name))

    def present(self, past: str, outputs: Sequence[str]) -> str | None:
        spelt = [
            re.sub(pattern, to, past) for pattern, to in self._presents.items() if re.fullmatch(pattern, past)
        ]
        usual = [past.replace("past_key_values", "present"), past.replace("past", "present")]
        return next((name for name in (*spelt, *usual) if name in outputs), None)

    def carried(self, pasts: Sequence[str], model: ModelFile) -> dict[str, str]:
        found = {past: self.present(past, _outputs(model)) for past in pasts}
        for past in (past for past, present in found.items() if present is None):
            fix = "Put decoder_model.onnx beside it" if re.search(_CROSS, past) else _EXPORT_AGAIN
            raise NotMeasured("invalid", f'The model has no output that feeds its input "{past}". {fix}.')
        return {past: str(present) for past, present in found.items()}


@dataclass(frozen=True)
class _Stages:
    names: _Names
    config: Mapping[str, Any]
    batch: int
    dims: Mapping[str, int]

    def decoder(self, model: ModelFile, path: Path | None, pasts: Sequence[str]) -> Stage:
        if self.names.logits not in _outputs(model):
            raise NotMeasured(
                "invalid", f'The model has no output "{self.names.logits}" to choose a token by.'
            )
        feeds = {spec.name: self._feed(spec, self.names.role(spec.name)) for spec in _inputs(model)}
        carried = self.names.carried(pasts, model)
        return Stage(
            model=str(path) if path else None, feeds=feeds, logits=self.names.logits, carried=carried
        )

    def encoder(self, model: ModelFile, first: Stage) -> Stage:
        feeds = {spec.name: self._feed(spec, _ENCODER_ROLES.get(spec.name)) for spec in _inputs(model)}
        outputs, carried = _outputs(model), {}
        for name, feed in first["feeds"].items():
            if output := outputs[0] if feed["role"] == "encoded" else self.names.present(name, outputs):
                carried[name] = output
        return Stage(model=str(model.path), feeds=feeds, logits=None, carried=carried)

    def _feed(self, spec: Input, role: Role | None) -> Feed:
        if role is None:
            raise NotMeasured("invalid", f'The loop has no value for the input "{spec.name}".')
        dims = list(spec.dims or ())
        if role == "past" and (len(dims) < 3 or isinstance(dims[-2], int)):
            if not re.search(_CROSS, spec.name):
                problem = f'The cache "{spec.name}" has the shape {spec.spell_dims()}, so it can\'t grow.'
                raise NotMeasured("invalid", f"{problem} Export it with dynamic axes.")
        elif role == "past":
            dims[-2] = 0
        batch_axis = next((axis for axis, dim in enumerate(dims) if isinstance(dim, str)), None)
        shape = [
            dim if isinstance(dim, int) else self.batch if axis == batch_axis else self._size(role, axis, dim)
            for axis, dim in enumerate(dims)
        ]
        return Feed(role=role, type=spec.dtype.name, shape=shape)

    def _size(self, role: Role, axis: int, dim: str) -> int:
        config = self.config
        if role == "features" and "num_mel_bins" in config:
            # Whisper's encoder halves the frames.
            return int(config["num_mel_bins"] if axis == 1 else 2 * config["max_source_positions"])
        if role == "past" and axis == 3 and "head_size" in config:
            return int(config["head_size"])
        return self.dims.get(dim, 1)


def _inputs(model: ModelFile) -> list[Input]:
    return [Input.declared(value) for value in fed_inputs(outline(model).graph)]


def _outputs(model: ModelFile) -> list[str]:
    return [value.name for value in outline(model).graph.output]


def _vocabulary(model: ModelFile, logits: str) -> int | None:
    dims = next(
        value for value in outline(model).graph.output if value.name == logits
    ).type.tensor_type.shape.dim
    return dims[-1].dim_value if dims else None


def _positions(model: ModelFile, config: Mapping[str, Any], has_encoder: bool) -> int | None:
    """How many the model has, if it says. A GPU reads past the end of a table without complaint."""
    keys = ["max_target_positions", "max_position_embeddings", "context_length"]
    # T5 has an n_positions too, but only relative positions.
    stated = [config.get(key) for key in (keys if has_encoder else [*keys, "n_positions"])]
    graph = outline(model).graph
    looked_up = {
        node.input[0] for node in graph.node if node.op_type == "Gather" and "position_ids" in node.input
    }
    tables = [
        tensor.dims[0]
        for name, tensor in named_constants(graph)
        if len(tensor.dims) == 2 and (name in looked_up or re.search(_POSITION_TABLE, name))
    ]
    return min((size for size in (*stated, *tables) if isinstance(size, int) and size > 0), default=None)
