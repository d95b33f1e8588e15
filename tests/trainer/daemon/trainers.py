"""Running the trainer in the test's own process."""

import threading
from contextlib import contextmanager

from foldin.store import training
from foldin.store.facts import items
from foldin.trainer.daemon.loop import run_trainer
from tests.shop import shop_interactions, shop_items
from tests.store.writing import record, sql, write


def dated(interactions, day=0):
    start = 1_700_000_000 + day * 86_400
    return [interaction | {"timestamp": start + k} for k, interaction in enumerate(interactions)]


def train(engine, settings, **options):
    run_trainer(engine, settings, once=True, **options)
    return status(engine)


def status(engine):
    return write(engine, training.read_training)


def open_shop(engine, settings):
    write(engine, items.write_items, shop_items())
    record(engine, dated(shop_interactions()))
    return train(engine, settings)


def stored_rows(engine):
    query = "SELECT key, weights FROM foldin.embeddings JOIN foldin.training USING (generation)"
    return dict(sql(engine, query))


@contextmanager
def trainer_running(engine, settings, **options):
    stop = threading.Event()
    thread = threading.Thread(target=run_trainer, args=(engine, settings), kwargs={"stop": stop, **options})
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
