"""Training from scratch, with what depends on the data chosen from the data."""

from typing import Any

import numpy as np

from foldin.corpus import Corpus
from foldin.model_settings import ModelSettings
from foldin.progress import Progress
from foldin.scoring import Recipe
from foldin.trainer import softmax
from foldin.trainer.course import make_course
from foldin.trainer.events import is_timed, read_events
from foldin.trainer.parameters import Parameters
from foldin.trainer.weighting import fit_weighting, idf_by_row


def fit(
    corpus: Corpus, settings: ModelSettings, threads: int, progress: Progress
) -> tuple[Recipe, Parameters, dict[str, Any]]:
    random = np.random.default_rng(settings.seed)
    recipe = Recipe(
        settings.model_dump(),
        settings.dim or 64,
        settings.learning_rate or 0.1,
        6.0,
        is_timed(corpus.histories),
        fit_weighting(corpus),
    )
    parameters = Parameters.blank(recipe)
    events = read_events(corpus.histories, recipe.timed)
    course = make_course(corpus, recipe, idf_by_row(corpus, recipe.weighting), parameters, events)
    if len(events.items):
        if recipe.unit:
            rule, visits = softmax.plan(course.bounds, recipe.sharpness, 0)
            corrections = softmax.corrections(
                rule, visits, course.bounds, course.events.items, len(course.items)
            )
            engine: Any = softmax.Softmax(
                parameters.table, course.lessons(corrections, random), rule, visits, threads
            )
        else:
            engine = course.descent(threads)
        for epoch in range(epochs := settings.epochs or 12):
            engine.epoch(epoch)
            progress("training", epoch + 1, epochs)
        parameters.lessons += epochs * course.taught()
    return recipe, parameters, {}
