import shutil

import shiftgraph as sg
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.server.model_reloader import ModelReloader


def poll_twice(reloader):
    """A change is loaded only once two polls in a row find the same files."""
    assert not reloader.reload_if_changed()
    return reloader.reload_if_changed()


def test_reload_reuses_the_encoder_only_if_it_is_identical(
    model_directory, train_directory, tiny_encoder_directory, tmp_path
):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    reloader = ModelReloader(directory, None)
    original_encoder = reloader.current.encoder
    for image_size in (32, 48):
        encoder = Encoder.from_pretrained(tiny_encoder_directory, image_size)
        new_model = sg.fit(train_directory / "a", encoder=encoder)
        shutil.rmtree(directory)
        assert not poll_twice(reloader)
        assert "no model" in reloader.reload_error

        new_model.save(directory)
        assert poll_twice(reloader)
        assert (reloader.current.version, reloader.reload_error) == (new_model.version, None)
        assert reloader.current.encoder.config.image_size == image_size
        assert (reloader.current.encoder is original_encoder) == (image_size == 32)
