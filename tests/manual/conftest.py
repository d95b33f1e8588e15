import threading

import pytest

from foldin.trainer.daemon.loop import run_trainer
from tests.manual.reader import Reader
from tests.serving import serve, served  # noqa: F401


@pytest.fixture
def reader(served, engine, settings, tmp_path):  # noqa: F811
    stop = threading.Event()
    trainer = threading.Thread(target=run_trainer, args=(engine, settings), kwargs={"stop": stop})
    trainer.start()
    yield Reader(served, tmp_path)
    stop.set()
    trainer.join()
