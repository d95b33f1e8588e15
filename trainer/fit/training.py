"""Training from scratch, with what depends on the data chosen from the data.

A model is trained with some interactions held out, which choose its temperature, its epochs and its blend.
The same model then carries on with all of them, so tuning costs little more than training.
A large corpus is learned from a shard of its users at a time, and one shard's users are the ones asked.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldin.arrays import Array, inverse_lengths
from foldin.data.corpus import Corpus
from foldin.errors import RejectedModel
from foldin.model import Blend, ModelConfig
from foldin.model.encoders.order import OrderNetwork
from foldin.model.events import LONGEST, count_events, is_timed, read_events
from foldin.model.terms import Terms
from foldin.progress import Progress
from foldin.schemas.model_settings import ModelSettings
from foldin.trainer.fit.assembly import assemble
from foldin.trainer.fit.objectives import objective_of
from foldin.trainer.fit.objectives.order import OrderTrainer, step_events
from foldin.trainer.fit.shards import Shards
from foldin.trainer.fit.training_set import make_training_set
from foldin.trainer.fit.validation.blending import fit_blend
from foldin.trainer.fit.validation.holdout import Holdout, hold_out
from foldin.trainer.fit.validation.metrics import Evaluation, measure
from foldin.trainer.fit.validation.ordering import order_matters
from foldin.trainer.fit.validation.validator import Validator
from foldin.trainer.fit.weighting import fit_weighting, idf_by_row

FEWEST_VALIDATED = 1_000  # with fewer interactions than this, the defaults stand
LATE_SHARE, NEW_SHARE, MOST_HELD_OUT = 0.15, 0.1, 200_000
BUDGET = 10_000_000  # how many interactions to learn from while validating, over all epochs
FEWEST_EPOCHS, MOST_EPOCHS = 4, 24
LARGEST_BUDGET = 100_000_000  # it overrules FEWEST_EPOCHS, down to one epoch
DEFAULT_EPOCHS, BLIND_EPOCHS = 20, 10  # with no validation, and with too little of it to stop early
READINGS, PATIENCE = 15, 3
FINAL_SHARE = 0.5  # of the validated epochs, which are then run on all the data
# The more that users differ, the wider the range of logits they need, and any more than that overfits.
# The inverse temperature is steered to this base plus this slope times `Reading.personal_gain`.
BASE_INVERSE_TEMPERATURE, INVERSE_TEMPERATURE_PER_NAT = 2.0, 4.0
# The order encoder is far slower than the embedding, so each of its two stages has lower limits.
ORDER_BUDGET, MOST_ORDER_EPOCHS, MOST_ORDER_SHARDS = 6_000_000, 12, 3
ANNEALING = 1.5  # the order encoder's learning rate falls over the last 1 / ANNEALING of the second stage
SMALL_CATALOGUE = 20_000  # it is scanned whole, so wider vectors and more neighbours add little to a request
REPORTED_PAIRS = 50_000_000  # how many pairs of a query and an item are scored for each case in the report


@dataclass
class Training:
    """One run. It leaves its results in `config` and `parameters`."""

    corpus: Corpus
    settings: ModelSettings
    threads: int
    progress: Progress
    quick: bool = False  # whether to leave out the order encoder, so that a first model is served soon
    folder: Path | None = None  # for temporary files, if the events are many

    def __post_init__(self) -> None:
        corpus, settings = self.corpus, self.settings
        self.random, self.objective = np.random.default_rng(settings.seed), objective_of(settings.loss)
        timed, shards = is_timed(corpus.histories), Shards(corpus)
        self.event_count, asked = count_events(corpus.histories), shards.shard(0)
        self.holdout, ordered = None, False
        if (asked_count := count_events(asked.histories)) >= FEWEST_VALIDATED:
            shrink = min(1, MOST_HELD_OUT / (LATE_SHARE * asked_count))
            self.holdout = hold_out(
                asked, timed, LATE_SHARE * shrink, NEW_SHARE * shrink**0.5, 0, self.random
            )
            ordered = self.objective.learns_order and order_matters(self.holdout, self.random, self.threads)
            if shards.count > 1:
                # A blend that was fitted on one shard alone would trust the embedding too little.
                self.holdout = self.holdout.widened(shards.all_but(0), timed, self.folder, self.progress)
        # Most of a large build is reading and publishing, so a provisional one would not be quick.
        self.provisional = ordered and self.quick and shards.count == 1
        terms = Terms.default_weights(ordered)
        if self.provisional:
            del terms["order"]
        blend = Blend(terms, vote_budget=32_768, ordered=ordered)
        if not (small := corpus.count_items() <= SMALL_CATALOGUE):
            blend.vote_budget, blend.window = 2_048, 128
        wide = small and self.event_count > 50_000 and not ordered  # the order term doubles a vector's width
        self.config = ModelConfig(
            settings.model_dump(),
            settings.dim or (self.objective.small_catalogue_dim if wide else 64),
            settings.learning_rate or self.objective.learning_rate,
            1 / (settings.temperature or self.objective.temperatures[0]),
            timed,
            fit_weighting(corpus),
            self.objective.prior_blend(blend),
        )
        self.idf = idf_by_row(corpus, self.config.weighting)
        self.parameters = self.objective.blank_parameters(self.config.dim)

    def run(self) -> dict[str, Any]:
        """Train, and return the report."""
        if self.holdout:
            report, self.holdout = self._validate(self.holdout), None
            epochs = report["final_epochs"] = int(np.ceil(FINAL_SHARE * report["epochs"]))
        else:
            epochs = self.settings.epochs or DEFAULT_EPOCHS
            report = {"curve": [], "epochs": epochs, "validation": {}}
        list(self._epochs(Shards(self.corpus), "training", epochs))
        if "order_epochs" in report:
            self._train_order(Shards(self.corpus), "training order", report["order_epochs"], anneal=True)
        self._check(self.corpus)
        config = self.config
        chosen = {"loss": self.settings.loss, "dim": config.dim, "learning_rate": config.learning_rate}
        if len(set(self.objective.temperatures)) > 1:
            chosen["temperature"] = round(1 / config.inverse_temperature, 3)
        return chosen | report | {"blend": config.blend.as_json()}

    def _epochs(self, shards: Shards, stage: str, epochs: int) -> Iterator[int]:
        """Train on each shard `epochs` times, and yield how many such passes are done as each ends."""
        passes = epochs * shards.count
        for shard, numbers in shards.passes(passes, self.random):
            yield from self._passes(shard, stage, numbers, passes)

    def _passes(self, corpus: Corpus, stage: str, numbers: range, passes: int) -> Iterator[int]:
        config, objective, parameters = self.config, self.objective, self.parameters
        events = objective.informative(corpus, read_events(corpus.histories, config.timed))
        centre = config.weighting.centre
        data = make_training_set(corpus, self.idf, centre, parameters, events, objective.users_with_ids)
        del events
        run, update_counts = objective.epoch(data, config, self.random, self.threads), data.update_counts()
        for number in numbers:
            run(int(self.random.integers(2**32)), partial(self.progress, stage, number, passes))
            parameters.update_counts += update_counts
            self.progress(stage, number + 1, passes)
            yield number + 1

    def _order_trainer(self, corpus: Corpus, validated: bool) -> tuple[OrderTrainer, Array]:
        """A trainer, and what each of its epochs adds to the rows' update counts."""
        config, (events, begins) = self.config, step_events(corpus, np.arange(len(corpus.users)), LONGEST)
        config.order = config.order or OrderNetwork.initial(config.dim, self.random)
        centre, with_ids = config.weighting.centre, self.objective.users_with_ids
        data = make_training_set(corpus, self.idf, centre, self.parameters, events, with_ids, encoder="order")
        return OrderTrainer(
            data, begins, config.order, self.random, self.threads, validated
        ), data.update_counts()

    def _validate_order(self, corpus: Corpus) -> int:
        """Train the order encoder while its loss falls. Returns the number of epochs that were of use."""
        if (shards := Shards(corpus)).count > 1:  # there is time for one epoch at most
            self._train_order(shards, "validating order", 1, anneal=False)
            return 1
        (trainer, update_counts), least = self._order_trainer(corpus, True), np.inf
        epochs = int(np.clip(ORDER_BUDGET // self.event_count, 1, MOST_ORDER_EPOCHS))
        for epoch in range(epochs):
            trainer.epoch(1, 1, partial(self.progress, "validating order", epoch, epochs))
            self.parameters.update_counts += update_counts
            loss = trainer.validation_loss()
            if loss > least:
                return epoch
            least = loss
        return epochs

    def _train_order(self, shards: Shards, stage: str, epochs: int, anneal: bool) -> None:
        """With `anneal`, the learning rate falls to zero."""
        passes = epochs * min(shards.count, MOST_ORDER_SHARDS)
        rates = np.minimum(np.linspace(ANNEALING, 0 if anneal else ANNEALING, passes + 1), 1).tolist()
        for shard, numbers in shards.passes(passes, self.random):
            trainer, update_counts = self._order_trainer(shard, False)
            for number in numbers:
                report = partial(self.progress, stage, number, passes)
                trainer.epoch(rates[number], rates[number + 1], report)
                self.parameters.update_counts += update_counts
            del trainer  # before the next shard is read

    def _check(self, corpus: Corpus) -> None:
        """Raise RejectedModel if training diverged, or left the most popular items indistinguishable."""
        parameters, counts = self.parameters, corpus.histories.item_counts
        if not parameters.are_finite(np.arange(len(parameters.keys))).all():
            raise RejectedModel("training diverged; lower the learning_rate setting")
        popular = np.flatnonzero(counts >= max(counts.max(initial=0) // 100, 2))[:1_000]
        ids = parameters.values(corpus.items.keys[popular])[:, :-1]
        ids = ids[ids.any(axis=1)]  # an item whose users have touched nothing else is not trained
        if len(ids) >= 20 and (ids * inverse_lengths(ids)[:, None]).var(axis=0).sum() < 1e-4:
            raise RejectedModel(
                "training collapsed: all items are alike; lower the l2 or learning_rate setting"
            )

    def _train_until_no_gain(self, holdout: Holdout) -> dict[str, Any]:
        """Stop early by the validation score, and steer the temperature on the way."""
        config, settings, validator = (
            self.config,
            self.settings,
            Validator(holdout, self.config, self.idf, self.random),
        )
        most = MOST_EPOCHS if validator.usable else BLIND_EPOCHS
        fewest = np.clip(LARGEST_BUDGET // self.event_count, 1, FEWEST_EPOCHS)
        epochs = settings.epochs or int(np.clip(BUDGET // self.event_count, fewest, most))
        if self.provisional:
            epochs = -(-epochs // 2)
        _, coldest, warmest = self.objective.temperatures
        curve: list[dict[str, float]] = []
        shards = Shards(holdout.corpus)
        passes = epochs * shards.count
        for done in self._epochs(shards, "validating", epochs):
            epoch = done if shards.count == 1 else round(done / shards.count, 2)
            if validator.usable and (done % -(-passes // READINGS) == 0 or done == passes):
                with np.errstate(all="ignore"):  # a model that diverged is rejected afterwards
                    score, personal_gain = validator.read(self.parameters)
                curve.append({"epoch": epoch, "validation_score": score})
                if not settings.temperature and np.isfinite(personal_gain):
                    wanted = BASE_INVERSE_TEMPERATURE + INVERSE_TEMPERATURE_PER_NAT * personal_gain
                    wanted = np.clip(wanted, 1 / warmest, 1 / coldest)
                    config.inverse_temperature = float(np.sqrt(config.inverse_temperature * wanted))
                stale = len(curve) - 1 - np.argmax([point["validation_score"] for point in curve])
                if stale >= PATIENCE and epoch >= 1 and not settings.epochs:
                    break
        return {"curve": curve, "epochs": -(-done // shards.count)}

    def _validate(self, holdout: Holdout) -> dict[str, Any]:
        """Train without some interactions, and settle the config by them. Returns that part of the report."""
        config, random, items = self.config, self.random, len(self.corpus.items)
        report = self._train_until_no_gain(holdout)
        if "order" in config.blend.terms:
            report["order_epochs"] = self._validate_order(holdout.corpus)
        self._check(holdout.corpus)

        self.progress("blending", 0, 3)
        scorer = assemble(holdout.corpus, config, self.parameters, self.threads)
        self.progress("blending", 1, 3)
        config.blend = scorer.blend = fit_blend(scorer, holdout, config.timed, random, self.threads)
        config.blended_on = int(holdout.corpus.histories.item_counts.sum())
        scorer.refresh(holdout.corpus, np.arange(items))
        self.progress("blending", 2, 3)
        sample = holdout.sample(int(np.clip(REPORTED_PAIRS // items, 20, 200)), random)
        report["validation"] = measure(Evaluation(sample, scorer, 10))
        self.progress("blending", 3, 3)
        return report
