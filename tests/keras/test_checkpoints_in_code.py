"""`tf.train`'s ways to a checkpoint, on files that the real one has written."""

import numpy as np
import pytest

from kerasbridge import ConversionError
from kerasbridge.keras.tensorflow.train import latest_checkpoint
from tests.cases import live
from tests.keras.in_code import Ours, start_program

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")


@pytest.mark.parametrize("entry", ["ckpt-5", "/content/ckpt-5", r"C:\\run\\ckpt-5", "../ckpt-5"])
def test_the_latest_checkpoint_is_in_its_own_folder(entry, tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{entry}"\n')
    (tmp_path / "ckpt-5.index").touch()
    assert latest_checkpoint(folder) is None
    (folder / "ckpt-5.index").touch()
    assert latest_checkpoint(folder) == str(folder / "ckpt-5")


def translator(k):
    class Decoder(k.Model):
        def __init__(self):
            super().__init__()
            self.gru, self.head = k.GRU(2), k.Dense(3)

        def call(self, x, state):
            return self.head(self.gru(x, initial_state=state))

    models = {"encoder": k.Sequential([k.LSTM(2)]), "decoder": Decoder()}
    return k.tf.train.Checkpoint(step=k.tf.Variable(0), optimizer=k.optimizers.Adam(), **models)


@pytest.mark.tensorflow
def test_a_checkpoint_of_several_models_is_restored_before_they_are_built(tmp_path, monkeypatch):
    pytest.importorskip("tf_keras")
    k = live("tf_keras")
    real = translator(k)
    expected = real.decoder(X, real.encoder(X))
    real.step.assign(7)
    k.tf.train.CheckpointManager(real, tmp_path, 1).save()

    start_program(monkeypatch)
    k = Ours("tf_keras", k.version)
    ours = translator(k)
    path = k.tf.train.CheckpointManager(ours, tmp_path, max_to_keep=1).latest_checkpoint
    ours.restore(path).expect_partial()
    np.testing.assert_allclose(ours.decoder(X, ours.encoder(X)), expected, atol=1e-6)
    assert int(ours.step) == 7
    with pytest.raises(ConversionError, match="net: the checkpoint holds nothing of that name"):
        k.tf.train.Checkpoint(net=ours.encoder).restore(path)
