import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import REAL_ENCODER, noise, pooled, random_model, reference_frames, relative_error, rounding, save_encoder
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from speechgrade import Encoder
from speechgrade.core import audio
from speechgrade.core.encoders import packed
from speechgrade.core.encoders.checkpoint import find_checkpoint
from speechgrade.core.encoders.crew import Crew
from speechgrade.core.encoders.kernels import Hardware, convolution
from speechgrade.core.encoders.layout import Layout
from speechgrade.core.encoders.runner import GPU_PACK_FRAMES
from speechgrade.core.errors import AudioError, DataError, EncoderError, UsageError

LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
PACKED = {
    "hubert base": ("hubert", {}),
    "hubert large": ("hubert", LARGE),
    "hubert without a projection norm": ("hubert", {"feat_proj_layer_norm": False, "layer_norm_eps": 0.01}),
    "wav2vec2 base": ("wav2vec2", {}),
    "wav2vec2 large": ("wav2vec2", LARGE),
    "wav2vec2, group norm with bias, norm first": ("wav2vec2", {"conv_bias": True, "do_stable_layer_norm": True}),
    "wav2vec2, layer norm, norm last": ("wav2vec2", {"feat_extract_norm": "layer", "num_conv_pos_embeddings": 15}),
    "wav2vec2, other strides": (
        "wav2vec2",
        {"conv_kernel": [8, 4, 3, 3, 3, 3, 3], "conv_stride": [4, 2, 2, 2, 2, 2, 1]},
    ),
    "wavlm base": ("wavlm", {}),
    "wavlm large": ("wavlm", LARGE | {"num_buckets": 16, "max_bucket_distance": 20}),
    "data2vec": ("data2vec-audio", {}),
}
OTHER = {
    "hubert with batch norm": ("hubert", {"conv_pos_batch_norm": True}),
    "wav2vec2 with relu": ("wav2vec2", {"hidden_act": "relu"}),
    "conformer": ("wav2vec2-conformer", {"position_embeddings_type": "rotary"}),
}
EVERY_LAYER = range(5)
lengths = st.lists(st.integers(720, 1400) | st.integers(720, 70_000), min_size=1, max_size=6)


@pytest.fixture(scope="module", params=[*PACKED, *OTHER])
def architecture(request, tmp_path_factory):
    kind, options = (PACKED | OTHER)[request.param]
    model = random_model(kind, **options)
    folder = save_encoder(model, tmp_path_factory.mktemp("encoder"))
    assert packed.covers(find_checkpoint(str(folder)).config) == (request.param in PACKED)
    return model, Encoder(folder, EVERY_LAYER)


@pytest.fixture(scope="module")
def real():
    from transformers import AutoModel

    encoder = Encoder(REAL_ENCODER, range(13))
    return AutoModel.from_pretrained(encoder.checkpoint.folder).eval(), encoder


def check_against_transformers(model, encoder, waveforms):
    found = encoder.embed(waveforms)
    assert relative_error(found, np.stack([pooled(reference_frames(model, each)) for each in waveforms])) < 1e-3
    assert relative_error(encoder.embed(waveforms[::-1])[::-1], found) <= rounding(encoder)
    assert relative_error(encoder.embed(waveforms[-1:]), found[-1:]) <= rounding(encoder)


@settings(max_examples=8)
@example([8000, 64_000, 720])
@given(lengths)
def test_every_architecture_equals_transformers_whatever_the_batch(architecture, sizes):
    check_against_transformers(*architecture, [noise(size, size) for size in sizes])


@settings(max_examples=5)
@given(lengths)
def test_the_real_checkpoint_equals_transformers_whatever_the_batch(real, sizes):
    check_against_transformers(*real, [noise(size, size) for size in sizes])


@pytest.fixture(scope="module")
def speech(real_data):
    picks = {"digit-words/*.flac": 20, "learner-sentences/audio/*/*.opus": 320, "als-vowels/*/*.flac": 50}
    return [audio.load(path) for pattern, step in picks.items() for path in sorted(real_data.glob(pattern))[::step]]


def test_the_real_checkpoint_on_real_speech(real, speech):
    check_against_transformers(*real, speech)


def test_fast_stays_close_to_exact_on_real_speech(real, speech):
    exact, encoder = real[1].embed(speech), Encoder(REAL_ENCODER, range(13), "fast")
    fast = encoder.embed(speech)
    cosine = (exact * fast).sum(2) / np.linalg.norm(exact, axis=2) / np.linalg.norm(fast, axis=2)
    assert np.median(cosine, axis=0).min() >= 0.999
    assert cosine.min() >= 0.99
    np.testing.assert_array_equal(encoder.embed(speech[2::3]), fast[2::3])


@pytest.mark.parametrize("name", PACKED)
@pytest.mark.parametrize(("onednn", "padded"), [(False, False), (False, True)], ids=["plain", "as on a GPU"])
def test_other_hardware_computes_the_same(tmp_path, name, onednn, padded):
    model = random_model(PACKED[name][0], **PACKED[name][1])
    hardware = Hardware(torch.device("cpu"), torch.float32, onednn, padded)
    network = packed.PackedNetwork(find_checkpoint(str(save_encoder(model, tmp_path))), EVERY_LAYER, hardware, Crew(1))
    waveforms = [noise(size) + 0.5 for size in (8000, 720, 32_000, 5555)]
    for found, waveform in zip(network(waveforms), waveforms, strict=True):
        assert relative_error(found.numpy(), reference_frames(model, waveform, normalise=False)) < 1e-3


@pytest.mark.parametrize("name", ["hubert base", "wavlm large", "data2vec"])
def test_half_precision_as_on_a_gpu_and_every_tensor_on_the_device(tmp_path, name):
    """The meta device computes nothing, but like a GPU it refuses to mix its tensors with the CPU's."""
    model = random_model(PACKED[name][0], **PACKED[name][1])
    checkpoint, waveforms = find_checkpoint(str(save_encoder(model, tmp_path))), [noise(8000), noise(2000)]
    computed, shapes = (
        packed.PackedNetwork(checkpoint, [4], Hardware(torch.device(device), torch.float16, False, True), Crew(1))(
            waveforms
        )
        for device in ("cpu", "meta")
    )
    for found, shape, waveform in zip(computed, shapes, waveforms, strict=True):
        assert relative_error(found.numpy(), reference_frames(model, waveform, normalise=False)[-1]) < 0.02
        assert (shape.is_meta, shape.shape) == (True, found.shape)


@given(st.integers(1, 40), st.integers(1, 3), st.integers(1, 3), st.integers(0, 20), st.booleans())
def test_a_convolution_of_patches_is_that_convolution(width, stride, groups, longer, biased):
    torch.manual_seed(0)
    weight, x = torch.randn(2 * groups, 3, width), torch.randn(2, width + longer, 3 * groups)
    bias, hardware = torch.randn(2 * groups) if biased else None, Hardware(x.device, torch.float32, False, True)
    found = convolution(weight, bias, hardware, gelu=False, stride=stride, groups=groups)(x)
    torch.testing.assert_close(found, torch.conv1d(x.mT, weight, bias, stride, groups=groups).mT, atol=1e-4, rtol=0)


@given(st.lists(st.integers(2, 70) | st.integers(2, 1500), min_size=1, max_size=30))
def test_a_gpu_pads_no_word_to_the_length_of_a_passage(lengths):
    layout, seen = Layout(lengths, Hardware(torch.device("cpu"), torch.float32, False, True), Crew(1)), []
    x = layout.fill(torch.arange(1.0, layout.frames + 1)[:, None])
    assert layout.apart(lambda batch, real: seen.append(real) or batch * real[..., None], x).equal(x)
    assert all(real.shape[1] < max(64, 2 * real.sum(1).min()) for real in seen)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_that_runs_out_of_memory_gives_the_same(tmp_path):
    folder = save_encoder(random_model("wavlm"), tmp_path)
    waveforms = [noise(100_000 + size, size) for size in range(200)]
    expected, encoder = Encoder(folder).embed(waveforms), Encoder(folder)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2e8) / torch.cuda.mem_get_info()[1])
    try:
        assert relative_error(encoder.embed(waveforms), expected) < 1e-4
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder._runner.pack_frames < GPU_PACK_FRAMES


def test_an_encoder_in_use_can_be_sent_to_another_process(tiny_encoder):
    encoder = Encoder(tiny_encoder)
    expected = encoder.embed([noise(900)])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(encoder)).embed([noise(900)]), expected)


@pytest.mark.parametrize("name", PACKED)
def test_fast_works_for_every_architecture(tmp_path, name):
    folder = save_encoder(random_model(PACKED[name][0], **PACKED[name][1]), tmp_path)
    exact, fast = (Encoder(folder, precision=each).embed([noise(9000), noise(3000)]) for each in ("exact", "fast"))
    assert relative_error(fast, exact) < 0.05


def test_the_number_of_cores_changes_nothing(real):
    waveforms, threads = [noise(size) for size in (5000, 9000, 20_000)], torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        more = Encoder(REAL_ENCODER, [2]).embed(waveforms)
        # Nor may an encoder change the count that other code's threads start with.
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == threads + 1
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(more[:, 0], real[1].embed(waveforms)[:, 2])


def test_a_programs_wish_for_rougher_products_changes_nothing(tmp_path):
    folder = save_encoder(random_model("hubert", hidden_size=256), tmp_path)
    expected = Encoder(folder).embed([noise(32_000)])
    try:
        torch.set_float32_matmul_precision("medium")
        np.testing.assert_array_equal(Encoder(folder).embed([noise(32_000)]), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("normalise", [True, False])
def test_a_quiet_clip_with_an_offset_follows_the_checkpoints_preprocessor(tmp_path, normalise):
    model, waveform = random_model("wav2vec2", **LARGE), noise(8000) / 100 + 0.05
    encoder = Encoder(save_encoder(model, tmp_path, normalise))
    assert relative_error(encoder.embed([waveform]), pooled(reference_frames(model, waveform, normalise))[-1]) < 1e-3
    assert encoder.specs[0].normalise == normalise


def test_the_version_follows_content_not_place(tiny_encoder, tmp_path):
    copy = shutil.copytree(tiny_encoder, tmp_path / "copy")
    assert Encoder(copy).specs == Encoder(tiny_encoder, 4).specs
    others = [
        Encoder(copy, 3),
        Encoder(copy, precision="fast"),
        Encoder(save_encoder(random_model("hubert"), tmp_path / "raw", normalise=False)),
        Encoder(save_encoder(random_model("hubert", initializer_range=0.1), tmp_path / "other")),
    ]
    assert len({encoder.specs[0].version for encoder in [Encoder(copy), *others]}) == 5


def test_a_long_recording_is_its_windows(tmp_path):
    model, waveform = random_model("wavlm"), noise(3001 * 320 + 200)
    encoder = Encoder(save_encoder(model, tmp_path, normalise=False))
    windows = [waveform[: 1000 * 320 + 80], waveform[1000 * 320 : 2000 * 320 + 80], waveform[2000 * 320 :]]
    expected = np.concatenate([reference_frames(model, window, normalise=False)[-1] for window in windows])
    assert len(expected) == 3001
    assert relative_error(next(encoder.frames([waveform])), expected) < 1e-3
    assert relative_error(encoder.embed([noise(900), waveform, noise(900)])[1], pooled(expected)) < 1e-3


def test_interval_means(tiny_encoder):
    encoder, waveform = Encoder(tiny_encoder), noise(16000)
    frames = next(encoder.frames([waveform]))
    found = next(encoder.interval_means([waveform], [[(0.1, 0.21), (0.58, 0.585), (0.99, 1.0)]]))
    np.testing.assert_allclose(found, [frames[5:10].mean(0), frames[29], frames[48]], atol=1e-6)
    with pytest.raises(DataError, match="Interval 0"):
        next(encoder.interval_means([waveform], [[(100, 200)]]))


def test_old_and_sharded_checkpoints_load(tmp_path):
    model = random_model("wav2vec2", head=True)
    expected = pooled(reference_frames(model, noise(4000)))[-1]
    model.save_pretrained(tmp_path / "sharded", max_shard_size="60KB")
    model.config.save_pretrained(tmp_path / "old")
    names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    state = model.state_dict()
    for new, old in names.items():
        state = {key.replace(new, old): value for key, value in state.items()}
    torch.save(state, tmp_path / "old/pytorch_model.bin")
    for name in ("sharded", "old"):
        assert relative_error(Encoder(tmp_path / name).embed([noise(4000)]), expected) < 1e-3


def test_a_pickle_that_is_more_than_weights_is_refused(tiny_encoder, tmp_path):
    shutil.copy(tiny_encoder / "config.json", tmp_path)
    torch.save({"weights": tmp_path}, tmp_path / "pytorch_model.bin")
    with pytest.raises(EncoderError, match="plain weights"):
        Encoder(tmp_path).embed([noise(800)])


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_damaged_weights_are_never_filled_in_or_stored(tmp_path, activation):
    save_encoder(random_model("hubert", hidden_act=activation), tmp_path)
    weights, key = load_file(tmp_path / "model.safetensors"), "encoder.layers.1.attention.q_proj.bias"
    weights = {name: tensor.clone() for name, tensor in weights.items()}
    save_file(weights | {"encoder.layer_norm.bias": weights[key] * np.inf}, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match="not finite"):
        Encoder(tmp_path).embed([noise(800)])
    del weights[key]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match=f"no weights for {key}"):
        Encoder(tmp_path).embed([noise(800)])


def test_encoders_that_cannot_be_had(tmp_path):
    with pytest.raises(EncoderError, match="--encoder FOLDER"):
        Encoder(tmp_path / "absent")
    with pytest.raises(EncoderError, match=r"needs config\.json"):
        Encoder(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(EncoderError, match="'bert' model"):
        Encoder(tmp_path)


@pytest.mark.parametrize(
    ("waveforms", "message"),
    [
        ([noise(800), noise(399)], "Waveform 1 is too short.*least is 720"),
        ([noise(719)], "too short"),
        ([np.zeros((2, 800))], "mono"),
        ([np.zeros(800, np.int16)], "int16"),
        ([np.full(800, np.nan)], "not finite"),
        (noise(800), "a list of waveforms"),
        ([np.broadcast_to(np.float32(0), 16000 * 1801)], "30 minutes"),
    ],
)
def test_bad_waveforms_are_named(tiny_encoder, waveforms, message):
    with pytest.raises(AudioError, match=message):
        Encoder(tiny_encoder).embed(waveforms)


def test_shapes_and_arguments(tiny_encoder):
    encoder, waveform = Encoder(tiny_encoder), noise(800)
    assert encoder.embed([]).shape == (0, 64)
    found = encoder.embed([waveform, waveform.astype(np.float64), torch.tensor(waveform), np.zeros(800)])
    assert (found.shape, found.dtype) == ((4, 64), np.float32)
    assert relative_error(found[:3], found[0]) <= rounding(encoder)
    assert relative_error(Encoder(tiny_encoder, [-1, 1]).embed([waveform])[:, 0], found[:1]) <= rounding(encoder)
    with pytest.raises(UsageError, match="layers 0 to 4"):
        Encoder(tiny_encoder, 5)
    with pytest.raises(UsageError, match="'exact' or 'fast'"):
        Encoder(tiny_encoder, precision="half")


def test_log_mel_equals_transformers_filter_bank():
    from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

    waveform = noise(9000)
    standard = (waveform - waveform.mean()) / np.sqrt(waveform.var() + 1e-7)
    filters = mel_filter_bank(257, 80, 0, 8000, 16000)
    power = spectrogram(standard, window_function(400), 400, 160, 512, power=2, center=False, mel_filters=filters)
    assert relative_error(Encoder("log-mel").embed([waveform]), pooled(np.log(power.T + 1e-6))) < 1e-5
