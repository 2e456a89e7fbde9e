import numpy as np

from speechgrade.core.learning import resnet

SETTINGS = {"learning_rate": 0.01, "weight_decay": 0.01, "epochs": 6, "width": 4}


def patients(y, seed):
    """The second grade has ripples over time. Recordings are both shorter and longer than a stretch."""
    rng = np.random.default_rng(seed)
    return [
        [(rng.normal(size=(n, 80)) + 2 * grade * np.sin(np.arange(n))[:, None]).astype(np.float32) for n in (30, 250)]
        for grade in y
    ]


def test_it_learns_repeats_itself_and_survives_saving(tmp_path):
    y = np.arange(32) % 2
    model, new = resnet.train(patients(y, 0), y, SETTINGS), patients(y[:12], 1)
    logits = model.logits(new)
    assert (logits.argmax(1) == y[:12]).all()
    np.testing.assert_array_equal(resnet.train(patients(y, 0), y, SETTINGS).logits(new), logits)
    model.save(tmp_path / "weights")
    np.testing.assert_array_equal(resnet.ResNet.load(tmp_path / "weights", 2, 4).logits(new[3:4]), logits[3:4])


def test_at_full_width_it_is_resnet18():
    # The 11,689,512 of the ImageNet model, less two input channels and 997 outputs.
    assert sum(each.numel() for each in resnet.ResNet(3, 64).parameters()) == 11_689_512 - 2 * 64 * 49 - 997 * 513
