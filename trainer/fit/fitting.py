"""Training from scratch, with what depends on the data chosen from the data.

A model is trained with some interactions hidden, which choose its temperature, its epochs and its blend.
The same model then carries on with all of them, so tuning costs little more than training.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from foldin.arrays import Array, inverse_lengths
from foldin.data.corpus import Corpus
from foldin.errors import RejectedModel
from foldin.model import Blend, Recipe
from foldin.model.recipe import Gate
from foldin.progress import Progress
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.assembly import assemble
from foldin.trainer.fit.blending import fit_blend
from foldin.trainer.fit.course import make_course
from foldin.trainer.fit.events import everyone, is_timed, read_events
from foldin.trainer.fit.holdout import hold_out
from foldin.trainer.fit.metrics import Exam, measure
from foldin.trainer.fit.parameters import Parameters
from foldin.trainer.fit.probe import Probe
from foldin.trainer.fit.weighting import fit_weighting, idf_by_row
from foldin.trainer.kernels import softmax_passes
from foldin.trainer.kernels.softmax import single

FEWEST_VALIDATED = 1_000  # interactions; with fewer, the defaults stand
LATE_SHARE, NEW_SHARE, MOST_HIDDEN = 0.15, 0.1, 200_000
EFFORT = 10_000_000  # interactions to learn from while validating, over all epochs
FEWEST_EPOCHS, MOST_EPOCHS = 4, 24
DEFAULT_EPOCHS, BLIND_EPOCHS = 20, 10  # with no validation, and with too little to stop by
READINGS, PATIENCE = 15, 3
FINAL_SHARE = 0.5
# The more that users differ, the wider the range of logits they need. Any more than that overfits.
FIRST_SHARPNESS, LEAST_SHARPNESS, MOST_SHARPNESS = 5.0, 4.5, 14.0
BASE_SHARPNESS, SHARPNESS_PER_NAT = 2.0, 4.0
SMALL_CATALOGUE = 20_000  # it is scanned whole, so wider vectors and more neighbours add little to a request
REPORTED_PAIRS = 50_000_000  # of a question and an item, scored for each case in the report


class _Passes:
    """One corpus's interactions, ready for epochs."""

    def __init__(
        self,
        corpus: Corpus,
        recipe: Recipe,
        idf: Array,
        parameters: Parameters,
        random: np.random.Generator,
        threads: int,
    ) -> None:
        events = read_events(corpus.histories, recipe.timed)
        if recipe.unit:  # one item, and nothing else about its user, leaves nothing to predict it from
            described = corpus.user_features.stops > corpus.user_features.starts
            events = events.take(
                (described | (np.bincount(events.users, minlength=len(described)) > 1))[events.users]
            )
        self._course = course = make_course(corpus, recipe, idf, parameters, events)
        self._random, self._taught = random, course.taught()
        self._engine: Any = None
        if recipe.unit:  # with no events too, because `vector`s need their projection's start
            rule, visits = softmax_passes.plan(course.bounds, recipe.sharpness, recipe.settings["l2"] or 0)
            corrections = softmax_passes.corrections(
                rule, visits, course.bounds, course.events.items, len(course.items)
            )
            self._engine = softmax_passes.Softmax(
                parameters.table, course.lessons(corrections, random), rule, visits, threads
            )
        elif len(events.items):
            self._engine = course.descent(threads)

    def run(self, stage: str, epoch: int, epochs: int, progress: Progress) -> None:
        seed, engine = int(self._random.integers(2**32)), self._engine
        if isinstance(engine, softmax_passes.Softmax):
            engine.rule = engine.rule._replace(sharpness=single(self._course.recipe.sharpness))
            engine.epoch(seed, lambda: progress(stage, epoch, epochs))
        elif engine is not None:
            engine.epoch(seed)
        self._course.parameters.lessons += self._taught
        progress(stage, epoch + 1, epochs)


def _first_recipe(corpus: Corpus, settings: ModelSettings, events: int) -> Recipe:
    small, unit = len(corpus.items) <= SMALL_CATALOGUE, settings.loss == "softmax"
    blend = Blend(reach=32_768) if small else Blend(reach=2_048, window=128)
    if not unit:
        blend = replace(blend, embedding=Gate(0.7, 0.7), item=[0.5, 0, 0.3, 0.1, 0.1, 0, 0, 0, 0, 0])
    return Recipe(
        settings.model_dump(),
        settings.dim or (128 if small and unit and events > 50_000 else 64),
        settings.learning_rate or (0.1 if unit else 0.05),
        1 / settings.temperature if settings.temperature else FIRST_SHARPNESS if unit else 1.0,
        is_timed(corpus.histories),
        fit_weighting(corpus),
        blend,
    )


def _check(parameters: Parameters, corpus: Corpus) -> None:
    """Raise RejectedModel if training diverged, or if it left the most popular items indistinguishable."""
    if not parameters.sound(np.arange(len(parameters.keys))).all():
        raise RejectedModel("training diverged; lower the learning_rate setting")
    counts = corpus.histories.item_counts
    popular = np.flatnonzero(counts >= max(counts.max(initial=0) // 100, 2))[:1_000]
    own = parameters.values(corpus.items.keys[popular])[:, :-1]
    own = own[own.any(axis=1)]  # an item whose users have touched nothing else is not trained
    if len(own) >= 20 and (own * inverse_lengths(own)[:, None]).var(axis=0).sum() < 1e-4:
        raise RejectedModel("training collapsed: all items are alike; lower the l2 or learning_rate setting")


def _validated_epochs(
    passes: _Passes, probe: Probe, recipe: Recipe, parameters: Parameters, epochs: int, progress: Progress
) -> list[dict[str, float]]:
    """Train until the probe stops improving, steering the temperature by it. Returns the learning curve."""
    curve: list[dict[str, float]] = []
    for epoch in range(1, epochs + 1):
        passes.run("validating", epoch - 1, epochs, progress)
        if probe.usable and (epoch % -(-epochs // READINGS) == 0 or epoch == epochs):
            with np.errstate(all="ignore"):  # a model that diverged is rejected afterwards
                merit, personal = probe.read(parameters, recipe.sharpness)
            curve.append({"epoch": epoch, "validation_score": merit})
            if recipe.unit and not recipe.settings["temperature"] and np.isfinite(personal):
                wanted = np.clip(
                    BASE_SHARPNESS + SHARPNESS_PER_NAT * personal, LEAST_SHARPNESS, MOST_SHARPNESS
                )
                recipe.sharpness = float(np.sqrt(recipe.sharpness * wanted))
            stale = len(curve) - 1 - np.argmax([point["validation_score"] for point in curve])
            if stale >= PATIENCE and not recipe.settings["epochs"]:
                break
    return curve


def _validate(
    corpus: Corpus,
    recipe: Recipe,
    parameters: Parameters,
    random: np.random.Generator,
    threads: int,
    progress: Progress,
) -> dict[str, Any]:
    """Train without some interactions, and settle the recipe by them. Returns that part of the report."""
    events, idf = len(everyone(corpus.histories)[0]), idf_by_row(corpus, recipe.weighting)
    shrink = min(1, MOST_HIDDEN / (LATE_SHARE * events))
    holdout = hold_out(corpus, recipe.timed, LATE_SHARE * shrink, NEW_SHARE * shrink**0.5, 0, random)
    probe = Probe(holdout, recipe, idf, random)
    affordable = int(np.clip(EFFORT // events, FEWEST_EPOCHS, MOST_EPOCHS if probe.usable else BLIND_EPOCHS))
    epochs = recipe.settings["epochs"] or affordable
    passes = _Passes(holdout.corpus, recipe, idf, parameters, random, threads)
    curve = _validated_epochs(passes, probe, recipe, parameters, epochs, progress)
    del passes, probe
    _check(parameters, holdout.corpus)

    progress("blending", 0, 3)
    scorer = assemble(holdout.corpus, recipe, parameters, threads)
    progress("blending", 1, 3)
    recipe.blend = scorer.blend = fit_blend(scorer, holdout, recipe.timed, random, threads)
    scorer.refresh(holdout.corpus, np.arange(len(corpus.items)))
    progress("blending", 2, 3)
    sample = holdout.sample(int(np.clip(REPORTED_PAIRS // len(corpus.items), 20, 200)), random)
    results = measure(Exam(sample, scorer, 10))
    progress("blending", 3, 3)
    return {"curve": curve, "epochs": curve[-1]["epoch"] if curve else epochs, "validation": results}


def fit(
    corpus: Corpus, settings: ModelSettings, threads: int, progress: Progress
) -> tuple[Recipe, Parameters, dict[str, Any]]:
    random, events = np.random.default_rng(settings.seed), len(everyone(corpus.histories)[0])
    recipe = _first_recipe(corpus, settings, events)
    parameters = Parameters.blank(recipe)
    if events >= FEWEST_VALIDATED:
        report = _validate(corpus, recipe, parameters, random, threads, progress)
        epochs = report["final_epochs"] = int(np.ceil(FINAL_SHARE * report["epochs"]))
    else:
        epochs = settings.epochs or DEFAULT_EPOCHS
        report = {"curve": [], "epochs": epochs, "validation": {}}
    passes = _Passes(corpus, recipe, idf_by_row(corpus, recipe.weighting), parameters, random, threads)
    for epoch in range(epochs):
        passes.run("training", epoch, epochs, progress)
    _check(parameters, corpus)
    chosen = {"loss": settings.loss, "dim": recipe.dim, "learning_rate": recipe.learning_rate}
    if recipe.unit:
        chosen["temperature"] = round(1 / recipe.sharpness, 3)
    return recipe, parameters, chosen | report | {"blend": recipe.blend.described()}
