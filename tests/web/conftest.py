import pytest

from tests.pipelines.cameras import write_settings
from tests.pipelines.colour_models import SIZE, TWO, film, picture, write_classifier, write_detector
from tests.support.daemon import Daemon
from tests.support.waiting import eventually_sync
from tests.web.site import MARKUP, PIPELINES


@pytest.fixture(scope="package")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (models := folder / "models").mkdir()
    write_detector(models / "things.onnx", labels=[MARKUP, "green", "blue"])
    write_detector(models / "shapes.onnx", "segment")
    write_classifier(models / "colour.onnx")
    moving = [picture(SIZE, green=(x, 32, x + 32, 96)) for x in range(0, 224, 4)]
    cameras = {
        "still": {"location": film(folder / "still.mp4", [TWO] * 300).name},
        "moving": {"location": film(folder / "moving.mp4", moving).name},
    }
    config = write_settings(folder, cameras, PIPELINES)
    flags = f"--config={config}", f"--models={models}", "--web=127.0.0.1:0"
    with Daemon(folder, *flags, listen=[f"unix:{folder}/s"]) as running:
        yield running


@pytest.fixture
def site(_site):
    """A daemon with a live page, the cameras "still" and "moving", and `PIPELINES`."""
    yield _site
    eventually_sync(lambda: not _site.status().watchers, "the page's watchers to go")
    assert "Traceback" not in _site.log()
